"""What can be told about the notebook that this code runs in, if any."""

from __future__ import annotations

import ast
import contextlib
import os
from pathlib import Path
from typing import Any

from ..config import settings
from ..runtime.job import Job
from ..runtime.masking import Masker
from . import parameters
from .sources import current_shell

_OUTPUT_PATH, _INJECTED = "PAPERMILL_OUTPUT_PATH", "# Parameters\n"
_RUNNERS = ("papermill", "nbconvert", "jupyter-execute", "nbclient")


def kernel_shell() -> Any:
    """The IPython shell, if it has a notebook in front of it."""
    shell = current_shell()
    return shell if getattr(shell, "kernel", None) or _is_a_jobs_notebook() else None


def is_headless() -> bool:
    chosen: bool | None = settings.load(Path.cwd())["headless"]
    shell = kernel_shell()
    if chosen is not None or not shell:
        return bool(chosen)
    # papermill and nbconvert set no variable, but they cannot answer `input()`.
    return (
        _is_a_jobs_notebook()
        or shell.kernel.get_parent().get("content", {}).get("allow_stdin") is False
    )


def notebook_path() -> str | None:
    """Jupyter's server tells a kernel its notebook's path as it was when the kernel started."""
    if not (shell := kernel_shell()) or _is_a_jobs_notebook():
        return None
    path = _as_its_runner_names_it(shell) if is_headless() else os.environ.get("JPY_SESSION_NAME")
    return path if path and path.endswith(".ipynb") and Path(path).is_absolute() else None


def notebook_parameters() -> dict[str, Any]:
    """Those that papermill has injected, with credentials masked."""
    shell, found = kernel_shell(), dict[str, Any]()
    history = shell.history_manager.input_hist_raw if shell and is_headless() else ()
    for cell in (cell for cell in history if cell.startswith(_INJECTED)):
        with contextlib.suppress(SyntaxError):
            found |= parameters.plain_ones(
                parameters.literals(parameters.first_assignments(ast.parse(cell)))
            )
    mask = Masker.of(found)
    return {
        name: mask.named(name, v) for name, v in found.items() if not name.startswith("PAPERMILL_")
    }


def _is_a_jobs_notebook() -> bool:
    return bool(Job.current and Job.current.on_display)


def _as_its_runner_names_it(shell: Any) -> str | None:
    """The last on its command line, which is papermill's output: that one has the results."""
    import psutil

    with contextlib.suppress(psutil.Error, ValueError, KeyError):
        runner = psutil.Process(int(os.environ["JPY_PARENT_PID"]))
        words = runner.cmdline()
        is_a_runner = any(name in word for word in words[:3] for name in _RUNNERS)
        paths = [word for word in words if word.endswith(".ipynb") and "://" not in word]
        paths = [*(paths[:2] if "papermill" in " ".join(words[:3]) else paths[:1])] * is_a_runner
        for path in [*filter(None, [shell.user_ns.get(_OUTPUT_PATH)]), *reversed(paths)]:
            # With `--cwd`, papermill has left the folder that its paths start from.
            for folder in (runner.cwd(), runner.environ().get("PWD", "")):
                if Path(folder, path).is_file():
                    return str(Path(folder, path).resolve())
    return None
