"""Recognises the errors of code that can run only once, when several processes run it."""

from __future__ import annotations

import errno
import re
import traceback

from .job_config import Mode
from .launch import Launch

_ERROR_NUMBERS = (errno.EEXIST, errno.ENOTEMPTY, errno.EADDRINUSE, errno.EWOULDBLOCK)
# Databases and libraries in C have exceptions of their own, so only their words tell.
_WORDS = re.compile(
    r"already (exists|in use|open|locked)|file exists|is locked|(unable to|could not) (set )?lock"
    r"|lock .* could not be acquired|unique constraint|duplicate (key|entry|column)",
    re.IGNORECASE,
)
_REMOVAL = re.compile(r"\b(remove|removedirs|unlink|rmdir|rmtree|rename|move|os\.replace)\(")
_REPEATABLE = "let it be repeated, as with `exist_ok=True`, `missing_ok=True` or `IF NOT EXISTS`"


def explain(error: BaseException, launch: Launch) -> tuple[str, str] | None:
    """Return the likely cause of such an error and the way out, or None for any other error."""
    if not _is_done_twice(error):
        return None
    if len(launch.trainers) > 1 and launch.config.mode is not Mode.COORDINATOR:
        return (
            "Every worker runs the whole cell, so another may have done this first.",
            f"Do it in an earlier cell, or {_REPEATABLE}. What only one worker needs can go under "
            "`if mlt.replica().is_chief:`.",
        )
    if launch.objective:
        return (
            "Every trial runs the whole cell, so another may have done this first.",
            f"Do it in an earlier cell, or {_REPEATABLE}. Each trial has a folder of its own in "
            "`mlt.checkpoint_dir()`.",
        )
    return None


def _is_done_twice(error: BaseException) -> bool:
    """Tell whether the error is what creating, locking or removing one thing twice gives."""
    if isinstance(error, FileNotFoundError):
        frames = traceback.extract_tb(error.__traceback__)
        return any(_REMOVAL.search(frame.line or "") for frame in frames)
    if isinstance(error, OSError) and error.errno in _ERROR_NUMBERS:
        return True
    return bool(_WORDS.search(f"{type(error).__name__} {error}"))
