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


def submit(submission: Submittable, namespace: dict[str, Any]) -> Any:
    """Print the plan, make the schedule or start the run, and return its handle at once."""
    if submission.options.dry_run:
        print(submission.as_yaml(), end="")
        return None
    handle = submission.schedule() if submission.cron else as_run(submission.start())
    if submission.options.as_:
        namespace[submission.options.as_] = handle
    return handle


def source_of(kind: str, code: Any, caller: FrameType) -> sources.Code:
    """Return the code that `mlt.<kind>` was given as text, as a path or as a function."""
    if isinstance(code, str):
        local_values = {} if caller.f_locals is caller.f_globals else caller.f_locals
        return sources.from_cell(code, caller.f_globals, local_values=local_values)
    if isinstance(code, Path):
        return from_file(code, [])
    if callable(code):
        return sources.from_function(code)
    hint = f"Pass the function itself, as in `mlt.{kind}(train)`, or source text."
    raise Error("no-code", f"`mlt.{kind}` cannot run a {type(code).__name__}.", hint)


def with_params(given: dict[str, Any], params: Any) -> dict[str, Any]:
    """Return the options with the keyword `params` added to the option `param`."""
    if params is None:
        return given
    return given | {"param": [params, given.get("param") or []]}


def add_options_to_docstring(function: Callable[..., Any], *own_scopes: options.Scope) -> None:
    """List the options of these scopes, and the common ones, in the function's help."""
    function.__doc__ = f"{inspect.getdoc(function)}\n{options.reference(*own_scopes)}"
