"""What the functions that start a run have in common."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from ..capture import sources
from ..config import options
from ..errors import Error
from ..submit.submission import Submittable, from_file
from .lookup import as_run


def carry_out(submission: Submittable, namespace: dict[str, Any]) -> Any:
    """Print the plan, make the schedule or start the run, and return its handle at once."""
    if submission.options.dry_run:
        print(submission.as_yaml(), end="")
        return None
    made = submission.schedule() if submission.cron else as_run(submission.start())
    if submission.options.as_:
        namespace[submission.options.as_] = made
    return made


def source_of(kind: str, code: Any, caller: FrameType) -> sources.Code:
    if isinstance(code, str):
        own = {} if caller.f_locals is caller.f_globals else caller.f_locals
        return sources.from_cell(code, caller.f_globals, local_values=own)
    if isinstance(code, Path):
        return from_file(code, [])
    if callable(code):
        return sources.from_function(code)
    hint = f"Pass the function itself, as in `mlt.{kind}(train)`, or source text."
    raise Error("no-code", f"`mlt.{kind}` cannot run a {type(code).__name__}.", hint)


def document(starter: Callable[..., Any], *own: options.Scope) -> None:
    starter.__doc__ = f"{inspect.getdoc(starter)}\n{options.reference(*own)}"
