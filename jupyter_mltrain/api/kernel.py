"""What can be told about the notebook that this code runs in, if any."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..capture.sources import current_shell
from ..spec import settings


def kernel_shell() -> Any:
    """The IPython shell, if it has a notebook in front of it."""
    shell = current_shell()
    return shell if getattr(shell, "kernel", None) else None


def is_headless() -> bool:
    chosen: bool | None = settings.load(Path.cwd())["headless"]
    shell = kernel_shell()
    if chosen is not None or not shell:
        return bool(chosen)
    # papermill and nbconvert set no variable, but they cannot answer `input()`.
    return shell.kernel.get_parent().get("content", {}).get("allow_stdin") is False


def notebook_path() -> str | None:
    """Jupyter's server tells a kernel its notebook's path as it was when the kernel started."""
    path = os.environ.get("JPY_SESSION_NAME", "")
    return path if kernel_shell() and path.endswith(".ipynb") and Path(path).is_absolute() else None
