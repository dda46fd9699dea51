"""For an image without IPython: `display`, plots, `!command` and the commonest magics."""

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
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import Error
from . import displays

_FORMS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
}
_ONLY_FOR_A_SCREEN = ("matplotlib", "config")
_BACKEND = "mltrain_inline_backend"


@contextlib.contextmanager
def running(main: ModuleType) -> Iterator[Callable[[Any], None]]:
    """Gives the function that shows the cell's result."""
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
    for value in values:
        data: dict[str, Any] = {"text/plain": pprint.pformat(value, sort_dicts=False)}
        if hasattr(type(value), "savefig"):
            image = io.BytesIO()
            value.savefig(image, format="png", bbox_inches="tight")
            data["image/png"] = image.getvalue()
        for kind, method in _FORMS.items():
            if hasattr(type(value), method) and (form := getattr(value, method)()) is not None:
                data[kind] = form[0] if isinstance(form, tuple) else form
        displays.publish(data)


def _show_figures(*_: Any, **__: Any) -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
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
        if name == "env" and (parts := re.fullmatch(r"(\w+)[= ](.*)", self._expand(line))):
            os.environ[parts[1]] = parts[2]
        elif name == "cd":
            os.chdir(Path(self._expand(line).removeprefix("-q").strip(" '\"")).expanduser())
        elif name == "pwd":
            return str(Path.cwd())
        elif name not in _ONLY_FOR_A_SCREEN:
            raise _needs_ipython(f"%{name}")
        return None

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        raise _needs_ipython(f"%%{name}")

    def _time(self, line: str, local_values: dict[str, Any]) -> Any:
        is_expression = isinstance(ast.parse(line).body[0], ast.Expr)
        code = compile(line, "<timed>", "eval" if is_expression else "exec")
        began, used = time.perf_counter(), time.process_time()
        value = eval(code, self._namespace, local_values)
        print(f"CPU times: total: {time.process_time() - used:.3f} s")
        print(f"Wall time: {time.perf_counter() - began:.3f} s")
        return value

    def _expand(self, text: str) -> str:
        """`{expression}` and `$name` read the code's variables, or else stay as they are."""
        local_values = sys._getframe(2).f_locals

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
