"""The shape of the package, as docs/architecture.md describes it."""

import ast
import importlib.util
import sys
import tomllib

import pytest
from support import ROOT

from jupyter_mltrain.runtime.tensorflow.support import requirements

PACKAGE = ROOT / "jupyter_mltrain"
LAYERS = [
    *("errors", "runtime", "spec", "manifests", "capture", "store", "views", "engines", "search"),
    *("flow", "recorder", "api", "server", "cli", "notebook"),
]


def imports_of(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", [path.parent.name for path in PACKAGE.glob("*/__init__.py")])
def test_imports_point_one_way(layer):
    imported = {name for path in (PACKAGE / layer).rglob("*.py") for name in imports_of(path)}
    ours = {name.split(".")[1] for name in imported if name.startswith("jupyter_mltrain.")}
    assert ours - {"__version__"} <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_the_runtime_needs_only_python_3_9_and_what_the_users_code_uses():
    paths = [*(PACKAGE / "runtime").rglob("*.py"), PACKAGE / "errors.py", PACKAGE / "__init__.py"]
    for path in paths:
        ast.parse(path.read_text(), feature_version=(3, 9))
    outside = {name.split(".")[0] for path in paths for name in imports_of(path)}
    assert outside - sys.stdlib_module_names == {
        *("jupyter_mltrain", "cloudpickle"),
        *("IPython", "traitlets", "keras", "matplotlib", "numpy", "tensorflow", "torch"),
        *("papermill", "nbformat"),  # for a notebook
    }


def test_the_extra_installs_what_the_hints_ask_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert requirements() == project["optional-dependencies"]["tensorflow"]
