"""A job's code as one text, for the record of its run, and whether that code starts programs."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path

from ..runtime.bundle import NOTEBOOK, Program
from . import notebooks
from .dependencies import Dependencies

_STARTS_A_PROGRAM = re.compile(
    r"subprocess\.(run|call|check_\w+|get\w*output|Popen)|pexpect\.\w+|os\.(system|popen)"
    r"|get_ipython\.(system|getoutput)|%(bash|sh|script|pip|conda|sx|system)"
)
_STARTS_A_RUN = re.compile(r"(mlt|jupyter_mltrain)\.(tfjob|pytorchjob|experiment|pipeline|apply)")


def of(program: Program, needs: Dependencies) -> str:
    """Return the code, and after it the definitions and the modules of the user's that it uses."""
    parts = [program.source]
    if program.kind == NOTEBOOK:
        cells = json.loads(program.source)["cells"]
        parts = [cell["source"] for cell in cells if cell["cell_type"] == "code"]
    definitions = [text.strip("\n") for text in needs.definitions]
    if definitions and program.kind != "function":
        parts.append("# From other cells:")
    parts += sorted(set(definitions))
    for name, module in needs.modules.items():
        source = module.source.decode(errors="replace")
        parts.append(f"# The module {name}, from {Path(module.path).name}:\n{source}")
    return "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"


def starts_programs(trees: list[ast.AST]) -> bool:
    """Tell whether the code visibly starts a program."""
    return any(map(_STARTS_A_PROGRAM.fullmatch, _calls_in(trees)))


def starts_runs(program: Program, trees: list[ast.AST]) -> bool:
    """Tell whether the code visibly starts a run of its own."""
    has_magics = program.kind == NOTEBOOK and notebooks.starts_runs(program)
    return has_magics or any(map(_STARTS_A_RUN.fullmatch, _calls_in(trees)))


def _calls_in(trees: list[ast.AST]) -> Iterator[str]:
    """Yield each magic that is called as `%name`, and each function of a module with its name."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Call(
                func=ast.Attribute(attr="run_cell_magic" | "run_line_magic"),
                args=[ast.Constant(value=magic), *_],
            ):
                yield f"%{magic!s}"
            case ast.Call(
                func=ast.Attribute(
                    value=ast.Name(id=owner) | ast.Call(func=ast.Name(id=owner)), attr=name
                )
            ):
                yield f"{owner}.{name}"
