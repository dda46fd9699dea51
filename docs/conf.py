"""How Sphinx builds the manual: `make docs`.

The source folder is the repository's root, so that a link means the same on the site as there.
"""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import jupyter_mltrain
from jupyter_mltrain.config.options import Scope

if TYPE_CHECKING:
    from sphinx.application import Sphinx

project = "jupyter-mltrain"
release = jupyter_mltrain.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_click", "sphinx_copybutton"]
root_doc = "docs/index"
include_patterns = ["docs/**.md", "CHANGELOG.md", "CONTRIBUTING.md", "examples/README.md"]
exclude_patterns = [".*", "labextension"]  # these are large, and would be searched

myst_heading_anchors = 3
smartquotes = False  # it would turn `--workers` into a dash
default_role = "literal"  # docstrings put code in single backticks
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
add_module_names = False

html_theme = "furo"
html_title = project
html_extra_path = ["site"]
html_show_copyright = False
html_copy_source = False

_OPTION_HEADINGS = {f"{scope.value}:" for scope in Scope}


def _adapt_docstring(
    app: Sphinx, what: str, name: str, member: Any, options: Any, lines: list[str]
) -> None:
    """Show indented examples as code, and link to the options where `help` lists them."""
    paragraphs = []
    for paragraph in "\n".join(lines).split("\n\n"):
        if paragraph.partition("\n")[0] in _OPTION_HEADINGS:
            paragraphs.append("See :doc:`options` for the keywords.")
            break
        if paragraph.startswith(" "):
            paragraphs.append(".. code-block:: python")
            paragraph = textwrap.indent(textwrap.dedent(paragraph), "   ")
        paragraphs.append(paragraph)
    lines[:] = "\n\n".join(paragraphs).split("\n")


def setup(app: Sphinx) -> None:
    """Connect the hook above, and highlight code as IPython's, which may have magics."""
    from ipython_pygments_lexers import IPython3Lexer

    app.add_lexer("python", IPython3Lexer)
    app.connect("autodoc-process-docstring", _adapt_docstring)
