"""The examples in the manual's pages."""

import re
from typing import NamedTuple

_BLOCKS = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
# What differs each time: the suffix of a run's name, MLflow's ids, times, numbers and small plots.
_VARYING = re.compile(r"-[a-z0-9]{4}\b|\b[0-9a-f]{32}\b|CES?T|(\d+m )?\d[\d.]*(e-\d+)?|[▁-█]")
_PRELUDE = "%reload_ext jupyter_mltrain\nimport jupyter_mltrain as mlt"


class Example(NamedTuple):
    code: str
    output: str  # as the page shows it, or empty


def examples(page):
    """A page's cells, up to the last whose output it shows. Later ones are only sketches."""
    found = [Example(*block) for block in _BLOCKS.findall(page.read_text())]
    while found and not found[-1].output:
        found.pop()
    return found


def shown_by(cell):
    """All the text that a cell has shown."""
    displays = [display.get("text/plain", "") for display in cell.displays]
    return "\n".join([*displays, cell.stdout, cell.error])


def follow(page, notebook):
    """Run a page's cells. Each must show the lines that the page does, apart from the numbers."""
    assert examples(page), f"{page.name} has no example with its output."
    notebook.run(_PRELUDE)
    for code, output in examples(page):
        cell = notebook.finish(notebook.start(code))
        assert bool(cell.error) == (" failed: " in output), cell.error
        assert _lines(output) <= _lines(shown_by(cell)), shown_by(cell)


def _lines(text):
    return {" ".join(_VARYING.sub("", line).split()) for line in text.splitlines()}
