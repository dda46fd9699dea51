"""`doctor`, which examines the set-up, a spec or a run."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from ..diagnostics import gpus, runs, setup
from ..diagnostics.report import Report
from ..diagnostics.specs import of_spec
from ..errors import Error
from ..monitor.live import find
from ..monitor.remote import Place
from ..submit.specs.request import Source
from .run import Run

_LIKE_A_FILE = re.compile(r"[/\\]|\.(ya?ml|json|txt|md)$|^-$|\n|^\s*\{", re.IGNORECASE)
_LARGEST_LOG = 1 << 20


def doctor(
    subject: Source | Run | None = None,
    *,
    on: str | None = None,
    namespace: str | None = None,
    log: str | os.PathLike[str] | None = None,
    label: str = "the spec",
    gpu: bool = False,
    **job_options: Any,
) -> Report:
    """Check your installation and cluster, a spec or a run, and return a report.

    `subject` is a run or its name, or a spec as a path, text or a dict. The report has `findings`,
    `ok`, and `fixed`, which is the corrected spec. `log` is a file with a trial's output, to test a
    Katib Experiment's metrics collector on.

    With `gpu=True`, short jobs check the GPUs. They take a job's options, such as `image`.
    """
    job_options = {name: value for name, value in job_options.items() if value is not None}
    if gpu and subject is not None:
        message = "`--gpu` checks the GPUs, and takes no spec or run."
        raise Error("bad-option", message, "Leave one of them out.")
    if gpu:
        return gpus.examine({"on": on, "namespace": namespace, **job_options})
    if job_options:
        message = f"The doctor takes `{min(job_options)}` only for its check of the GPUs."
        raise Error("bad-option", message, "Add `--gpu`, or leave it out.")
    if subject is None:
        return setup.examine(on, namespace, Path.cwd())
    name = subject.name if isinstance(subject, Run) else subject
    if isinstance(name, str) and _is_run_name(name):
        return runs.examine(find(name, place=Place(on, namespace)))
    given = {"on": on, "namespace": namespace}
    return of_spec(name, given, log=_read_log(log) if log else "", label=label)


def _is_run_name(text: str) -> bool:
    """Tell the name of a run from a spec, and from the path of one."""
    return not (_LIKE_A_FILE.search(text) or os.path.isfile(text))  # noqa: PTH113 (any text)


def _read_log(log: str | os.PathLike[str]) -> str:
    """Return the end of a log file, as the trial printed it."""
    try:
        with Path(log).open("rb") as file:
            file.seek(max(Path(log).stat().st_size - _LARGEST_LOG, 0))
            return runs.as_printed(file.read().decode(errors="replace"))
    except OSError as error:
        message = f"{log} cannot be read: {error.strerror}."
        raise Error("no-such-file", message, "Give `--log` a file with a trial's log.") from None
