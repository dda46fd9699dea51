"""`apply`, which runs a spec that the user brings."""

from __future__ import annotations

from typing import Any

from ..submit.specs.applying import SpecSubmission
from ..submit.specs.request import Source
from .lookup import handles_of


def apply(spec: Source, name: str | None = None, *, force: bool = False, **given: Any) -> Any:
    """Run a TFJob, PyTorchJob, TrainJob, Job, Experiment, Workflow or Submarine spec.

    `spec` is a file's path, its text or a dict. It is checked first, and refused if it cannot
    work, unless `force` is true. This returns its `Run` at once. For a CronWorkflow it returns a
    `Schedule`, and for a file with several specs a list.

    The keywords are `on`, `namespace`, `context`, `engine`, `env`, `image`, `description`,
    `dry_run`, and `set`, as in `set={"epochs": 5, "spec.maxTrialCount": 3}`.
    """
    applying = SpecSubmission(spec, given, title=name)
    applying.settings.print_warnings()
    applying.refuse_errors(force=force)
    if applying.options.dry_run:
        applying.print_plan()
        return None
    return handles_of(applying.start())
