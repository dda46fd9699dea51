"""The functions that declare steps and start a pipeline."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..capture import sources
from ..config import options
from ..errors import Error
from ..pipelines.declarations import StepDeclaration
from ..pipelines.notebook_steps import NotebookSteps
from ..runtime.events import Finding
from ..submit.pipeline import PipelineSubmission
from .submitting import add_options_to_docstring, source_of, submit, with_params


def step(code: Callable[..., Any] | str, name: str | None = None, **given: Any) -> StepDeclaration:
    """Declare a step of a pipeline. Nothing runs until it is given to `pipeline`.

    `code` is a function or source text. A function's arguments are filled by name from earlier
    steps, and the keys of the dict that it returns become variables for later ones. Use `out=` to
    name a single returned value, or keys that are not spelled out in the function.
    """
    source = source_of("step", code, sys._getframe(1))
    params = given.pop("params", None)
    given = with_params(given, params)
    if name is None and not source.title.isidentifier():
        hint = 'Give it one, as in `mlt.step(code, "prepare")`.'
        raise Error("bad-option", "A step that is not a named function needs a name.", hint)
    given = {key: value for key, value in given.items() if value is not None}
    return StepDeclaration(source.title if name is None else name, source, given)


def pipeline(
    steps: list[StepDeclaration | Callable[..., Any]] | str | None = None,
    name: str | None = None,
    **given: Any,
) -> Any:
    """Start a pipeline and return its `Pipeline` at once.

        mlt.pipeline([prepare, mlt.step(train, workers=2), evaluate], "nightly", set={"epochs": 5})

    The order comes from what the steps read and assign. With no list, the steps are those that
    the notebook has declared with `%%step`. Options of a job are the defaults of every step.
    """
    caller = sys._getframe(1)
    if isinstance(steps, str):  # as in `pipeline("nightly")`
        name = steps
        steps = None
    findings: list[Finding] = []
    if steps is None:
        shell = sources.current_shell()
        namespace = shell.user_ns if shell else {}
        of_notebook, findings = NotebookSteps.of(namespace).for_pipeline()
        steps = [*of_notebook]
    if not isinstance(steps, list | tuple):
        hint = "Pass a list, as in `mlt.pipeline([prepare, mlt.step(train, workers=2)])`."
        raise Error("no-code", f"`mlt.pipeline` cannot run a {type(steps).__name__}.", hint)
    declared = [each if isinstance(each, StepDeclaration) else step(each) for each in steps]
    return submit(PipelineSubmission(declared, name, given, findings), caller.f_globals)


add_options_to_docstring(step, options.Scope.STEP, options.Scope.SEARCH)
add_options_to_docstring(pipeline, options.Scope.PIPELINE)
