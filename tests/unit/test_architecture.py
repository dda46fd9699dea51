"""The shape of the package, as docs/architecture.md describes it."""

import ast
import importlib.util
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

from support.files import ROOT

import jupyter_mltrain
from jupyter_mltrain.runtime import frameworks

PACKAGE = ROOT / "jupyter_mltrain"


def imports_of(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def test_imports_keep_the_contracts():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_no_module_shadows_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules([str(PACKAGE)])}
    assert modules & set(jupyter_mltrain.__all__) == set()


def test_the_runtime_needs_only_python_3_9_and_what_the_users_code_uses():
    paths = [*(PACKAGE / "runtime").rglob("*.py"), PACKAGE / "errors.py", PACKAGE / "__init__.py"]
    for path in paths:
        ast.parse(path.read_text(), feature_version=(3, 9))
    outside = {name.split(".")[0] for path in paths for name in imports_of(path)}
    assert outside - sys.stdlib_module_names == {
        *("jupyter_mltrain", "cloudpickle"),
        *("IPython", "traitlets", "jax", "keras", "matplotlib", "numpy", "tensorflow", "torch"),
        *("accelerate", "mlflow"),
        *("papermill", "nbformat"),  # for a notebook
        *("boto3", "botocore", "urllib3"),  # for an S3 store
    }


def test_the_extra_installs_what_the_hints_ask_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    asked_for = frameworks.requirements(frameworks.named("tensorflow"))
    assert asked_for == project["optional-dependencies"]["tensorflow"]
