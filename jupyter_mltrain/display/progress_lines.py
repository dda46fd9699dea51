"""Tells of a run's progress in single lines, for a log that cannot be redrawn."""

from __future__ import annotations

import sys

from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime.events import Status
from ..views import wording


class ProgressLines:
    """Prints progress to the log of an unattended notebook, ever more rarely as a run goes on."""

    def __init__(self) -> None:
        self._line = ""
        self._state: object = None
        self._due_after = 0.0  # in seconds since the run was created

    def print_if_due(self, snapshot: Snapshot) -> None:
        """Print a new line if it is time to, or at once for a new status or blocking finding."""
        line = progress_line(snapshot)
        state = (snapshot.status, snapshot.blocking_findings)
        is_due = state != self._state or snapshot.elapsed > self._due_after
        if line == self._line or not is_due:
            return
        self._line = line
        self._state = state
        self._due_after = max(snapshot.elapsed * 1.1, snapshot.elapsed + 1)
        sys.stdout.flush()
        print(line, file=sys.stderr, flush=True)


def progress_line(snapshot: Snapshot) -> str:
    """Return a line about a run, which changes once an epoch or a trial at most."""
    parts = [f"{snapshot.name}: {snapshot.status}", snapshot.reason]
    parts += [f"{finding.message} {finding.hint}" for finding in snapshot.blocking_findings]
    if isinstance(snapshot, SearchSnapshot):
        parts.append(wording.trials_done(snapshot))
        if snapshot.best:
            parts.append(f"best {wording.best(snapshot)}")
    if isinstance(snapshot, PipelineSnapshot):
        running = [node.title for node in snapshot.steps if node.status is Status.RUNNING]
        parts += [wording.steps_done(snapshot), wording.listed(running, 5)]
    curves = wording.main_curves(snapshot)
    if curves and not isinstance(snapshot, PipelineSnapshot):  # whose steps are another thing
        first = next(iter(curves.values()))
        parts.append(f"step {first.steps[-1]}")
    parts += [f"{name} {wording.number(series.values[-1])}" for name, series in curves.items()]
    return wording.dotted(parts)
