"""Makes a job's code of a whole notebook, whose `parameters` cell declares its parameters."""

from __future__ import annotations

import ast
import json
import re
import sys
from pathlib import Path
from typing import Any

from ..errors import Error, describe
from ..runtime.bundle import NOTEBOOK, Program
from . import parameters
from .sources import Code, absolute, parse

_LARGEST_FILE = 200 << 20  # with its outputs
_LARGEST_CODE = 10 << 20
_STARTS_RUNS = re.compile(
    r"^\s*%(%(tfjob|pytorchjob|experiment)|pipeline|%?mltrain)\b", re.MULTILINE
)
_PAPERMILL_TAGS = {"injected-parameters", "papermill-error-cell-tag"}
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def from_notebook(path: Path, unsaved: bytes | None = None) -> Code:
    """Read a notebook's file as the code of a job, or the `unsaved` JSON that stands for it."""
    from IPython.core.inputtransformer2 import TransformerManager

    notebook = _read(path, unsaved)
    transform = TransformerManager().transform_cell
    body: list[ast.stmt] = []
    declared = None
    declaring: list[ast.stmt] = []
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    for number, cell in enumerate(cells, 1):
        tree = parse(transform(cell["source"]), f"{path}, code cell {number}", may_be_empty=True)
        body += tree.body
        if declared is None and "parameters" in cell["metadata"].get("tags", ()):
            declaring = tree.body
            assigned = parameters.first_assignments(tree)
            declared = dict.fromkeys(assigned, ...) | parameters.literals(assigned, with_empty=True)
    if not body:
        raise Error(
            "no-code", f"{path} has no code to run.", "Add code to the notebook, and save it."
        )
    program = Program(NOTEBOOK, json.dumps(notebook), str(path.resolve()), interactive=True)
    import_path = absolute([str(path.resolve().parent), *sys.path[1:]])
    code = Code(path.stem, program, ast.Module(body, []), path.name, {}, import_path=import_path)
    code.declared = declared or {}
    code.declaring = declaring
    return code


def starts_runs(program: Program) -> bool:
    """Tell whether the notebook has magics that start runs of their own."""
    cells = json.loads(program.source)["cells"]
    return any(_STARTS_RUNS.search(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def _read(path: Path, unsaved: bytes | None) -> Any:
    """Return a Python notebook, without what an earlier run has left in it."""
    import nbformat

    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is larger than 200 MiB")
        data = json.loads(path.read_bytes() if unsaved is None else unsaved)
        notebook = nbformat.convert(nbformat.reader.reads(json.dumps(data)), 4)
        kernel = notebook.metadata.get("kernelspec", {})
        language = str(kernel.get("language") or "python")
        if language.lower() != "python":
            raise ValueError(f"it is in {language}, not Python")
        _clear_earlier_run(notebook)
        notebook.metadata["kernelspec"] = _KERNEL | kernel | {"language": "python"}
        if len(json.dumps(notebook)) > _LARGEST_CODE:
            raise ValueError("it is larger than 10 MiB without its outputs")
    except Exception as error:  # nbformat has many ways to refuse one
        reason = getattr(error, "strerror", None)
        if not reason:
            reason = str(error) if type(error) is ValueError else describe(error)
        hint = "Give the path of a Python notebook that JupyterLab opens."
        raise Error("bad-script", f"{path} cannot be read: {reason}.", hint) from None
    return notebook


def _clear_earlier_run(notebook: Any) -> None:
    """Remove outputs, the state of widgets, and whatever papermill has added."""
    notebook.cells = [
        cell for cell in notebook.cells if not _PAPERMILL_TAGS & set(cell.metadata.get("tags", ()))
    ]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None, source=cell.source.replace("\r\n", "\n"))
            cell.metadata.pop("trusted", None)
    for key in ("widgets", "papermill"):
        notebook.metadata.pop(key, None)
