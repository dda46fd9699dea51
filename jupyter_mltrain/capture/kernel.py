"""Finds out about the notebook that this code runs in, if any."""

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

_OUTPUT_PATH_VARIABLE = "PAPERMILL_OUTPUT_PATH"
_INJECTED_CELL_START = "# Parameters\n"
_RUNNERS = ("papermill", "nbconvert", "jupyter-execute", "nbclient")


def kernel_shell() -> Any:
    """Return the IPython shell, if it has a notebook in front of it."""
    shell = current_shell()
    if getattr(shell, "kernel", None) or _is_a_jobs_notebook():
        return shell
    return None


def is_headless() -> bool:
    """Tell whether the notebook runs with nobody watching it."""
    configured: bool | None = settings.load(Path.cwd())["headless"]
    shell = kernel_shell()
    if configured is not None or not shell:
        return bool(configured)
    if _is_a_jobs_notebook():
        return True
    # papermill and nbconvert set no variable, but they cannot answer `input()`.
    request = shell.kernel.get_parent().get("content", {})
    return request.get("allow_stdin") is False


def notebook_path() -> str | None:
    """Return the notebook's absolute path, if it is known."""
    shell = kernel_shell()
    if not shell or _is_a_jobs_notebook():
        return None
    # Jupyter's server tells a kernel the path as it was when the kernel started.
    path = _path_given_to_runner(shell) if is_headless() else os.environ.get("JPY_SESSION_NAME")
    if path and path.endswith(".ipynb") and Path(path).is_absolute():
        return path
    return None


def path_of_jobs_notebook() -> str | None:
    """Return the path of the notebook that this process runs as a job, if it does."""
    return os.environ.get("JPY_SESSION_NAME") if _is_a_jobs_notebook() else None


def notebook_parameters() -> dict[str, Any]:
    """Return the parameters that papermill has injected, with credentials masked."""
    shell = kernel_shell()
    history = shell.history_manager.input_hist_raw if shell and is_headless() else ()
    found: dict[str, Any] = {}
    for cell in history:
        if cell.startswith(_INJECTED_CELL_START):
            with contextlib.suppress(SyntaxError):
                assignments = parameters.first_assignments(ast.parse(cell))
                found |= parameters.plain_ones(parameters.literals(assignments))
    masker = Masker.of(found)
    return {
        name: masker.named(name, value)
        for name, value in found.items()
        if not name.startswith("PAPERMILL_")
    }


def _is_a_jobs_notebook() -> bool:
    return bool(Job.current and Job.current.on_display)


def _path_given_to_runner(shell: Any) -> str | None:
    """Return the notebook that the runner works on. For papermill, that is the output."""
    import psutil

    with contextlib.suppress(psutil.Error, ValueError, KeyError):
        runner = psutil.Process(int(os.environ["JPY_PARENT_PID"]))
        candidates = _notebooks_in(runner.cmdline())
        output_path = shell.user_ns.get(_OUTPUT_PATH_VARIABLE)
        if output_path:
            candidates.append(output_path)
        for path in reversed(candidates):  # the output has the results, so it is preferred
            # With `--cwd`, papermill has left the folder that its paths start from.
            for folder in (runner.cwd(), runner.environ().get("PWD", "")):
                if Path(folder, path).is_file():
                    return str(Path(folder, path).resolve())
    return None


def _notebooks_in(command: list[str]) -> list[str]:
    """Return the input notebook of a runner's command line, followed by papermill's output."""
    program = " ".join(command[:3])
    if not any(name in program for name in _RUNNERS):
        return []
    paths = [word for word in command if word.endswith(".ipynb") and "://" not in word]
    return paths[:2] if "papermill" in program else paths[:1]
