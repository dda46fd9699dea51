"""Gives the cells that the kernel has run."""

from __future__ import annotations

from .sources import current_shell


def cells_run() -> list[str]:
    """Return the code of every cell that this kernel has run, in order."""
    shell = current_shell()
    return list(shell.history_manager.input_hist_parsed) if shell else []
