"""Provides `display`, plots, `!command` and the commonest magics in an image without IPython."""

from __future__ import annotations

import ast
import builtins
import contextlib
import io
import os
import pprint
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import Error
from . import displays
from .code import Stopwatch

_REPR_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
}
_IGNORED_MAGICS = ("matplotlib", "config")  # they only matter on a screen
_BACKEND = "mltrain_inline_backend"


@contextlib.contextmanager
def running(main: ModuleType) -> Iterator[Callable[[Any], None]]:
    """Set up the shell, and give the function that shows the cell's result."""
    shell = _Shell(vars(main))
    vars(builtins).update(display=_display, get_ipython=lambda: shell)
    sys.modules[_BACKEND] = _Backend(_BACKEND)
    displays.plot_with(_BACKEND)
    yield _show_result


def _show_result(value: Any) -> None:
    if value is not None:
        _display(value)
    _show_figures()


def _display(*values: Any, **_: Any) -> None:
    """Publish each value in every form that it has."""
    for value in values:
        data: dict[str, Any] = {"text/plain": pprint.pformat(value, sort_dicts=False)}
        if hasattr(type(value), "savefig"):
            image = io.BytesIO()
            value.savefig(image, format="png", bbox_inches="tight")
            data["image/png"] = image.getvalue()
        for kind, method in _REPR_METHODS.items():
            form = getattr(value, method)() if hasattr(type(value), method) else None
            if isinstance(form, tuple):  # with its metadata
                data[kind] = form[0]
            elif form is not None:
                data[kind] = form
        displays.publish(data)


def _show_figures(*_: Any, **__: Any) -> None:
    """Display the open figures, and close them."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot:
        _display(*map(pyplot.figure, pyplot.get_fignums()))
        pyplot.close("all")


class _Backend(ModuleType):
    """Matplotlib's Agg, with a `show` that reaches the cell."""

    def __getattr__(self, name: str) -> Any:
        if name != "FigureCanvas":
            raise AttributeError(name)
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        vars(self).update(FigureCanvas=FigureCanvasAgg, show=_show_figures)
        return FigureCanvasAgg


class _Lines(list):  # type: ignore[type-arg]
    """What `files = !ls` gives. It comes back to the notebook as a plain list."""

    s = property(" ".join)
    n = property("\n".join)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Shell:
    """The calls that IPython turns a cell's special lines into."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def system(self, command: str) -> None:
        sys.stdout.flush()
        self._namespace["_exit_code"] = subprocess.call(self._expand(command), shell=True)

    def getoutput(self, command: str) -> list[str]:
        return _Lines(subprocess.getoutput(self._expand(command)).splitlines())

    def run_line_magic(self, name: str, line: str) -> Any:
        if name == "time":
            return self._time(line, sys._getframe(1).f_locals)
        if name == "env":
            assignment = re.fullmatch(r"(\w+)[= ](.*)", self._expand(line))
            if not assignment:
                raise _needs_ipython("%env")
            os.environ[assignment[1]] = assignment[2]
        elif name == "cd":
            folder = self._expand(line).removeprefix("-q").strip(" '\"")
            os.chdir(Path(folder).expanduser())
        elif name == "pwd":
            return str(Path.cwd())
        elif name not in _IGNORED_MAGICS:
            raise _needs_ipython(f"%{name}")
        return None

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        raise _needs_ipython(f"%%{name}")

    def _time(self, line: str, local_values: dict[str, Any]) -> Any:
        """Run the line of a `%time`, and return its value."""
        is_expression = isinstance(ast.parse(line).body[0], ast.Expr)
        code = compile(line, "<timed>", "eval" if is_expression else "exec")
        stopwatch = Stopwatch()
        value = eval(code, self._namespace, local_values)
        stopwatch.print_times()
        return value

    def _expand(self, text: str) -> str:
        """Fill in `{expression}` and `$name` from the code's variables, or else leave them."""
        local_values = sys._getframe(2).f_locals  # of the code that called the magic

        def value(match: re.Match[str]) -> str:
            if match[0] in ("$$", "{{", "}}"):
                return match[0][0]
            try:
                return str(eval(match[1] or match[2], self._namespace, local_values))
            except Exception:
                return match[0]

        return re.sub(r"\$\$|\{\{|\}\}|\{([^{}]+)\}|\$([A-Za-z_]\w*)", value, text)


def _needs_ipython(magic: str) -> Error:
    message = f"`{magic}` needs IPython, which the image does not have."
    return Error("missing-package", message, "Add `--pip ipython`.")
