"""Writes a run to MLflow, with its trials and steps nested under it.

Tags on MLflow's runs say which of ours each one is and how much of it has been sent. So sending
can go on from anywhere, and never makes a second copy.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..monitor.live import LiveRun
from ..records import locks
from ..records import tags as our_tags
from ..records.folder import RunFolder
from ..records.snapshot import Snapshot
from ..records.trials import SearchSnapshot
from ..runtime import spaces
from ..runtime.events import Status
from ..runtime.values import mlflow_state
from ..views import run_rows
from .destinations import Destination
from .points import Point, PointReader

LOCK = "mlflow.lock"  # in the run's folder

_ROOT = "mltrain.id"  # of the outermost run
_NAME = "mltrain.run"
_SENT = "mltrain.sent"  # bytes of its events
_STATUS = "mltrain.status"  # set last
_POINTS_IN_A_REQUEST = 900  # MLflow takes 1,000 items in all
_LONGEST_VALUE = 5000
_SECONDS_BETWEEN_PASSES = 2.0
_MLFLOW_STATUS = {Status.SUCCEEDED: "FINISHED", Status.FAILED: "FAILED"}  # others are KILLED
# We retry by ourselves, and MLflow would otherwise report our use of it to its makers.
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def follow(run: LiveRun, destination: Destination, on_progress: Callable[[], None]) -> None:
    """Send a run until it has ended. This takes on the destination's settings for good."""
    for name in mlflow_state.variables():
        del os.environ[name]
    os.environ.update(_DEFAULTS | destination.env)
    if Path(destination.folder).is_dir() or "MLFLOW_TRACKING_URI" not in destination.env:
        os.chdir(destination.folder)
    with locks.holding(run.folder.path / LOCK):
        tree = Tree(run)
        while not tree.send_new():
            on_progress()
            next_pass = time.monotonic() + _SECONDS_BETWEEN_PASSES
            while time.monotonic() < next_pass and not run.snapshot().status.is_final:
                time.sleep(0.1)


class Tree:
    """A run and its parts, in the experiment that MLflow's settings name. Hold `LOCK` to use it."""

    def __init__(self, run: LiveRun) -> None:
        import mlflow
        from mlflow.tracking.fluent import _get_experiment_id

        self.client = mlflow.MlflowClient()
        # `set_experiment` sets this, and leaves an earlier name in the environment.
        self.experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or _get_experiment_id() or "0"
        self.key = hashlib.sha256(f"{run.name} {run.record.created}".encode()).hexdigest()[:32]
        self.existing = {each.data.tags[_NAME]: each for each in self._find_existing()}
        self.root = _Copy(self, run.folder, parent_id=None)

    def send_new(self) -> bool:
        """Send what has happened since the last call, and tell whether that was the end."""
        return self.root.send_new()

    def _find_existing(self) -> Iterator[Any]:
        query = f"tags.`{_ROOT}` = '{self.key}'"
        token = None
        while True:
            page = self.client.search_runs([self.experiment], query, page_token=token)
            yield from page
            token = page.token
            if not token:
                return


class _Copy:
    """MLflow's copy of one job, search, pipeline, trial or step."""

    def __init__(self, tree: Tree, folder: RunFolder, parent_id: str | None) -> None:
        self._tree = tree
        self._client = tree.client
        self._reader = PointReader(folder)
        self._parts: dict[str, _Copy | None] = {}  # by name; None once it is complete
        theirs = tree.existing.get(folder.name) or self._create(parent_id)
        self.id: str = theirs.info.run_id
        self._sent = int(theirs.data.tags.get(_SENT, 0))
        self._is_complete = _STATUS in theirs.data.tags
        if not theirs.data.params:
            self._send_parameters()

    def send_new(self) -> bool:
        """Send its new points and those of its parts, and tell whether all of it has been sent."""
        if self._is_complete:
            return True
        unsent = (point for point in self._reader.read_new() if self._reader.offset > self._sent)
        if self._send_points(unsent):
            self._sent = self._reader.offset
            self._client.set_tag(self.id, _SENT, self._sent)
        for folder in self._reader.parts():
            if folder.name not in self._parts and folder.record_file.exists():
                self._parts[folder.name] = _Copy(self._tree, folder, self.id)
            part = self._parts.get(folder.name)
            if part and part.send_new():
                self._parts[folder.name] = None
        state = self._reader.snapshot
        if state.status.is_final:
            for part in filter(None, self._parts.values()):  # they could not be followed
                part.end(Status.STOPPED)
            self.end(state.status)
        return self._is_complete

    def end(self, status: Status) -> None:
        """Send its artifacts and how it has ended."""
        state = self._reader.snapshot
        self._send_artifacts(state)
        if isinstance(state, SearchSnapshot):
            self._name_best(state)
        # A search and a pipeline have those of their parts.
        last = run_rows.last_metrics(self._reader.folder, state)
        ended = state.finished or time.time()
        unsent = [name for name in last if not self._reader.has_given(name)]
        self._send_points(Point(name, 0, last[name], ended) for name in unsent)
        if state.failure:
            self._client.set_tag(self.id, "mltrain.failure", _value(state.failure.message))
        self._client.set_terminated(
            self.id, _MLFLOW_STATUS.get(status, "KILLED"), _milliseconds(ended)
        )
        self._client.set_tag(self.id, _STATUS, str(status))
        self._is_complete = True

    def _create(self, parent_id: str | None) -> Any:
        record = self._reader.record
        tags = {
            _ROOT: self._tree.key,
            _NAME: record.name,
            "mltrain.kind": record.kind,
            "mltrain.tags": ",".join(our_tags.of(self._reader.folder, record)),
            "mlflow.source.git.commit": record.commit,
            "mlflow.parentRunId": parent_id,
            "mlflow.note.content": record.description,
            "mlflow.source.name": record.notebook,
        }
        known = {name: _value(value) for name, value in tags.items() if value}
        started = _milliseconds(record.created)
        return self._client.create_run(self._tree.experiment, started, known, record.name)

    def _send_parameters(self) -> None:
        from mlflow.entities import Param

        record = self._reader.record
        values = dict(record.parameters)
        if not record.plan.trial:
            values |= record.options.get("param") or {}  # a search has the spaces
        params = {_key(name): _value(value) for name, value in values.items()}
        if params:
            self._client.log_batch(self.id, params=list(itertools.starmap(Param, params.items())))

    def _send_points(self, points: Iterable[Point]) -> bool:
        """Send the points, and tell whether there were any."""
        from mlflow.entities import Metric

        metrics = (
            Metric(_key(point.metric), point.value, _milliseconds(point.time), point.step)
            for point in points
        )
        has_sent = False
        while batch := list(itertools.islice(metrics, _POINTS_IN_A_REQUEST)):
            self._client.log_batch(self.id, batch, synchronous=True)
            has_sent = True
        return has_sent

    def _send_artifacts(self, state: Snapshot) -> None:
        folder = self._reader.folder
        for artifact in state.artifacts:
            if artifact.is_elsewhere:
                continue
            path = folder.inside(artifact.path)
            place = _key(artifact.name)
            if path.is_dir():
                self._client.log_artifacts(self.id, str(path), place)
                continue
            images = [folder.inside(artifact.path_at(step)) for step in artifact.steps or ()]
            for file in images or [path]:
                if file.is_file():
                    self._client.log_artifact(self.id, str(file), place)

    def _name_best(self, state: SearchSnapshot) -> None:
        """Tag a search with its best trial and that trial's point."""
        best = state.best
        if best is None:
            return
        self._client.set_tag(self.id, "mltrain.best_trial", state.name_of(best))
        for name, value in spaces.values_of(best.params).items():
            self._client.set_tag(self.id, _key(f"best.{name}"), _value(value))


def _key(name: str) -> str:
    """Return a name in the characters that MLflow allows, and that it cannot take for a path."""
    parts = re.sub(r"[^\w .:/-]", "_", name)[:240].split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts).replace("..", "__")


def _value(value: object) -> str:
    return str(value)[:_LONGEST_VALUE]


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
