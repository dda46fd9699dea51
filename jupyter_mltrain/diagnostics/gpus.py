"""Proves that GPUs work, by training one model on one worker and then on two."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..backends.diagnoses import failed, passed
from ..capture import sources
from ..config import settings
from ..errors import Error
from ..manifests.document import Diagnosis, Severity
from ..runtime import frameworks
from ..runtime.frameworks import Framework
from ..submit.submission import Submission
from .report import Report

_SUBJECT = "The GPUs"
_CALL = "result = train(rows={rows}, width={width})"
_SIZE_FOR_A_GPU = {"rows": 4096, "width": 256}
_TOLERANCE = 1e-3
_SECONDS_TO_TRAIN = 600
_SECONDS_TO_GET_TWO = 300
_NO_SECOND_GPU = ("too-few-gpus", "start-timeout")

Result = Mapping[str, Any]


def examine(given: Mapping[str, Any], size: Mapping[str, int] = _SIZE_FOR_A_GPU) -> Report:
    """Run the check with these options, and return its report."""
    options, _ = settings.resolve(given, Path.cwd())
    framework = _framework_to_check(options.framework)
    code = f"{framework.gpu_check()}\n{_CALL.format(**size)}"
    of_the_jobs = {"gpus": 1, "framework": framework.name, "timeout": _SECONDS_TO_TRAIN, **given}
    return Report(_SUBJECT, list(_check(framework, code, of_the_jobs)))


def _framework_to_check(name: str | None) -> Framework:
    checkable = [each for each in frameworks.FRAMEWORKS if each.gpu_check()]
    for framework in checkable:
        if framework.name == name or (name is None and frameworks.is_installed(framework)):
            return framework
    titles = " or ".join(each.title for each in checkable)
    hint = "Install one, or give `--framework` and an `--image` that has it."
    raise Error("missing-package", f"The check of the GPUs trains with {titles}.", hint)


def _check(framework: Framework, code: str, given: Mapping[str, Any]) -> Iterator[Diagnosis]:
    try:
        alone, findings = _train(framework, code, {**given, "workers": 1})
    except Error as error:
        yield failed(error)
        return
    yield passed("gpu", f"{framework.title} trained on {alone['device']}.")
    yield from findings

    try:
        pair = {**given, "workers": 2, "start_timeout": _SECONDS_TO_GET_TWO}
        together, later_findings = _train(framework, code, pair)
    except Error as error:
        if error.code in _NO_SECOND_GPU:
            message = f"Training on two GPUs was not checked. {error.message}"
            yield Diagnosis(Severity.WARNING, error.code, message, error.hint)
        else:
            yield failed(error)
        return
    yield passed("collectives", "Two workers exchanged their gradients.")
    yield from (finding for finding in later_findings if finding not in findings)
    yield _compare_losses(alone, together)
    yield _compare_speeds(alone, together)


def _train(
    framework: Framework, code: str, given: Mapping[str, Any]
) -> tuple[Result, list[Diagnosis]]:
    """Run one job to its end, and return its result and its findings."""
    source = sources.from_cell(code, {}, label="The check of the GPUs")
    run = Submission(framework.kind, source, "gpu-check", {**given, "out": "result"}).start()
    try:
        run.wait(None)
    finally:
        run.stop()
    findings = [
        Diagnosis(Severity.WARNING, finding.code, finding.message, finding.hint)
        for finding in run.snapshot().findings
    ]
    return run.outputs()["result"], findings


def _compare_losses(alone: Result, together: Result) -> Diagnosis:
    pairs = zip(alone["losses"], together["losses"], strict=True)
    if all(math.isclose(one, two, rel_tol=_TOLERANCE) for one, two in pairs):
        return passed("equality", "Two workers reached the same losses as one.")
    message = f"One worker reached the losses {alone['losses']}, and two {together['losses']}."
    hint = "Train on one GPU for now, and show this to whoever runs the GPUs and their network."
    return Diagnosis(Severity.ERROR, "gpu-results-differ", message, hint)


def _compare_speeds(alone: Result, together: Result) -> Diagnosis:
    one = alone["rows_per_second"]
    two = together["rows_per_second"]
    message = f"One worker trained on {one:,.0f} rows a second, and two on {two:,.0f}."
    if two > one:
        return passed("speed", message)
    hint = "The link between the workers is slow for a model this small. A larger one gains more."
    return Diagnosis(Severity.NOTE, "poor-scaling", message, hint)
