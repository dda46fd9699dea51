"""A run as the front ends see it: its latest snapshot, kept true by keeping its recorder alive."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import recorder
from ..backends import registry
from ..config.options import DIRECT, OPTIONS
from ..config.pipeline import known_step
from ..errors import OUT_OF_TOUCH, Error, RunFailed, WaitTimeout, did_you_mean
from ..pipelines.folders import with_outputs
from ..records import logs
from ..records.folder import EventReader, RunFolder
from ..records.home import Home
from ..records.snapshot import Snapshot
from ..records.steps import CONDITION, PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime import events, spaces
from ..runtime.events import Finding, Status
from ..runtime.files import FULL_DISK_SECONDS
from ..views import browser, html, text
from ..views.model import RunSummary, RunView
from . import remote
from .outputs import Outputs, untrusted

MIME_TYPE = "application/vnd.mltrain.run+json"

_POLL_SECONDS = 0.03
_FRUITLESS_REVIVALS = 5
_STOP_SECONDS, _DOUBT_SECONDS = 90, 2
_DISK_FULL = Finding(
    "disk-full",
    "The disk of the home folder is full, so nothing more can be recorded.",
    f"Free some space, as with `mltrain clean --older-than 7d`. A local run waits for that for "
    f"{FULL_DISK_SECONDS // 60} minutes, and loses nothing.",
)


class LiveRun:
    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        *,
        trust: bool = False,
        parent: LiveRun | None = None,
    ) -> None:
        """`parent` is the search or the pipeline that this is a part of, if that is open."""
        self.home, self.folder, self.name = home, folder, folder.name
        self.record = folder.read_record()
        if folder.parent and not parent:
            parent = LiveRun(home, folder.parent, trust=trust)
        self.parent: LiveRun | None = parent
        self.started_here: bool = parent.started_here if parent else home.started_here(self.record)
        self.is_adopted: bool = parent.is_adopted if parent else home.adopted_here(self.record)
        # Following a folder that was copied here would mean running its code just by looking at it.
        self._is_followed = self.started_here or self.is_adopted
        self.trusted = trust or self.started_here
        self.lock = threading.RLock()  # hold it to read a snapshot that another thread may follow
        self._reader: EventReader | None = None
        self._revivals, self._is_disk_full = 0, False

    def snapshot(self) -> Snapshot:
        with self.lock:
            if not self.folder.record_file.exists():
                hint = "`mltrain list` shows the runs that are left."
                raise Error("no-such-run", f"{self.name} has been deleted.", hint)
            reader = self._reader = self._reader or EventReader(self.folder, self.record)
            if sum(1 for _ in reader.read_new()):
                self._revivals = 0
            if not reader.snapshot.status.is_final and self._is_followed:
                self._keep_recorder_alive()
            self._note_full_disk(reader.snapshot)
            return reader.snapshot

    def _note_full_disk(self, snapshot: Snapshot) -> None:
        """Its recorder cannot say so, as that would take room."""
        is_full = not snapshot.status.is_final and self.home.is_full()
        if is_full or self._is_disk_full:
            others = [finding for finding in snapshot.findings if finding != _DISK_FULL]
            snapshot.findings = others + [_DISK_FULL] * is_full
        self._is_disk_full = is_full

    def trials(self) -> SearchSnapshot:
        snapshot = self.snapshot()
        if not isinstance(snapshot, SearchSnapshot):
            hint = "Trials are what `%%experiment` runs."
            raise Error("no-such-trial", f"{self.name} is not a search.", hint)
        return snapshot

    def trial(self, name: str) -> LiveRun:
        key = name.removeprefix(f"{self.name}-")
        if key not in self.trials().trials:
            hint = f"`mltrain trials {self.name}` lists them."
            raise Error("no-such-trial", f"{self.name} has no trial `{name}`.", hint)
        return LiveRun(self.home, self.folder.trial(key), trust=self.trusted, parent=self)

    def steps(self) -> PipelineSnapshot:
        snapshot = self.snapshot()
        if not isinstance(snapshot, PipelineSnapshot):
            raise Error("no-such-step", f"{self.name} is not a pipeline.", "Name one that is.")
        return snapshot

    def step(self, key: str) -> LiveRun:
        node = self.steps().nodes.get(key)
        if node is None or not node.has_run:
            why = (
                "It has not started." if node and not node.status.is_final else node and node.reason
            )
            hint = why or f"`mltrain show {self.name}` lists its steps."
            raise Error("no-such-step", f"{self.name} has no run of the step `{key}`.", hint)
        return LiveRun(self.home, self.folder.step(key), trust=self.trusted, parent=self)

    def part(self, name: str) -> LiveRun:
        """A trial, a step, or a trial of a step."""
        if not self.record.is_pipeline:
            return self.trial(name)
        key = name.removeprefix(f"{self.name}-")
        is_trial = key not in self.steps().nodes and "-" in key
        return self.step(key.rpartition("-")[0]).trial(name) if is_trial else self.step(key)

    def follow(self, seconds: float | None = None) -> Iterator[Snapshot]:
        """Snapshots until the run is over; the last one is final."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while True:
            snapshot = self.snapshot()
            over = snapshot.status.is_final
            yield snapshot
            if over:
                return
            if not self._is_followed:
                raise untrusted(self.name, "Finishing it here")
            if deadline is not None and time.monotonic() >= deadline:
                raise WaitTimeout(
                    "wait-timeout",
                    f"{self.name} is still {snapshot.status} after {seconds:g} s.",
                    f"Wait again, or end it with `mltrain stop {self.name}`.",
                )
            time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        if self.snapshot().status.is_final or not self._is_followed:
            return
        parent = self.parent.record if self.parent else None
        backend = registry.of_plan(self.record.plan)
        backend.check_can_stop(self.record, parent, self.snapshot().status)
        self.folder.ask_to_stop()
        doubt_from = time.monotonic() + _DOUBT_SECONDS
        try:
            for snapshot in self.follow(_STOP_SECONDS):
                if time.monotonic() > doubt_from and not snapshot.status.is_final:
                    self._check_stop_can_work(snapshot)
        except WaitTimeout:
            message = f"{self.name} has not ended after {_STOP_SECONDS} s."
            hint = f"It is still being stopped. `mltrain wait {self.name}` waits for that."
            raise WaitTimeout("wait-timeout", message, hint) from None

    def _check_stop_can_work(self, snapshot: Snapshot) -> None:
        if self._is_disk_full:
            raise Error(
                _DISK_FULL.code, _DISK_FULL.message, "It is stopped as soon as there is room."
            )
        for finding in snapshot.blocking_findings:
            if finding.code in OUT_OF_TOUCH:
                hint = "It is stopped as soon as this machine reaches the cluster again."
                raise Error(finding.code, finding.message, hint)
        if not self.folder.stop_file.exists():
            message = f"Your account may not suspend {self.name}."
            raise Error("missing-right", message, "Ask its owner or an administrator.")

    def discard(self) -> None:
        """Stop it, and remove what it has on a cluster."""
        if self.parent:
            message = f"{self.name} is a part of {self.parent.name}, and goes with it."
            raise Error("cannot-delete", message, f"Stop it, or delete {self.parent.name}.")
        if not (self.record.plan.foreign and self.record.search):
            self.stop()
        if not self._is_followed:
            return
        for step in self.folder.step_folders() if self.snapshot().engine == DIRECT else ():
            record = step.read_record()
            registry.of_plan(record.plan).discard(self.home, step, record)
        registry.of_plan(self.record.plan).discard(self.home, self.folder, self.record)

    def wait(self, timeout: Any = None) -> None:
        """Raises `RunFailed` unless the run succeeds."""
        for _ in self.follow(seconds_of(timeout)):
            pass
        snapshot = self.snapshot()
        if failure := snapshot.failure:
            message = f"{self.name} failed: {failure.message}"
            details = (self.name, failure.replica, failure.traceback)
            raise RunFailed(failure.code, message, failure.hint, *details)
        if snapshot.status is not Status.SUCCEEDED:
            hint = f"`mltrain clone {self.name}` starts it again."
            message = f"{self.name} was {snapshot.status.lower()}."
            raise RunFailed("run-stopped", message, hint, self.name)

    def outputs(self) -> Outputs:
        """Those of a search are its best trial's, with that trial's parameters."""
        snapshot, folder, point = self.snapshot(), self.folder, {}
        succeeded = snapshot.status is Status.SUCCEEDED
        if isinstance(snapshot, SearchSnapshot) and snapshot.best and succeeded:
            folder, point = folder.trial(snapshot.best.key), snapshot.best.params
        known = spaces.values_of(point)
        return Outputs(self.home, folder, known, succeeded=succeeded, trusted=self.trusted)

    def telling_run(self) -> LiveRun:
        """Whose logs and history stand for a search's: its best trial, or else its latest."""
        state = self.snapshot()
        if not (isinstance(state, SearchSnapshot) and state.trials):
            return self
        failed = next(iter(state.failures.values()), None)
        return self.trial((state.best or failed or next(reversed(state.trials.values()))).key)

    def replica_names(self, only: str | None = None) -> list[str]:
        if self.record.is_pipeline:
            hint = f"Its steps have them, each under a name such as {self.name}-STEP."
            raise Error("no-such-replica", f"{self.name} is a pipeline, and has no replicas.", hint)
        names = [replica.name for replica in self.snapshot().replicas]
        if only is not None and only not in names:
            hint = f"{did_you_mean(str(only), names)}It has: {', '.join(names)}."
            raise Error("no-such-replica", f"{self.name} has no replica `{only}`.", hint)
        return names if only is None else [only]

    def log_files(self, only: str | None) -> dict[str, Path]:
        """By replica. A pipeline's are by step, and `only` then names one."""
        if not self.record.is_pipeline:
            return {name: self.folder.log_file(name) for name in self.replica_names(only)}
        with self.lock:
            state, found = self.steps(), {}
            nodes = [(state.label_of(n), n) for n in state.nodes.values() if n.has_run]
            if only is not None:
                known_step(only, [node.title for node in state.steps], "It")
                nodes = [(t, n) for t, n in nodes if state.nodes[n.parent or n.key].title == only]
        for label, node in nodes:
            folder = with_outputs(self.folder.step(node.key), node.best)
            paths = sorted(folder.path.glob("logs/*.log"))
            for path in (path for path in paths if node.kind != CONDITION or logs.size(path)):
                found[
                    f"{label}{' if' * (node.kind == CONDITION)}{f' {path.stem}' * (len(paths) > 1)}"
                ] = path
        return found

    def log_reader(self, only: str | None) -> logs.JoinedLogs:
        run = self.telling_run()
        is_marked = run.record.is_pipeline and only is None
        return logs.JoinedLogs(lambda: run.log_files(only), is_always_marked=is_marked)

    def version(self) -> tuple[int, ...]:
        """Changes whenever the view would, and costs far less."""
        replicas = self.snapshot().replicas
        files = [self.folder.log_file(replica.name) for replica in replicas]
        offset = self._reader.offset if self._reader else 0
        return (offset, self._is_disk_full, *map(logs.size, files))

    def view(self) -> RunView:
        with self.lock:
            return browser.run_view(self.folder, self.record, self.snapshot(), browser.LIVE_POINTS)

    def summary(self) -> RunSummary:
        with self.lock:
            return browser.summary(self.record, self.snapshot(), is_own=not self.is_adopted)

    def drawn(self) -> dict[str, Any]:
        """The forms of a cell's output that need no kernel, by MIME type."""
        with self.lock:
            snapshot = self.snapshot()
            view = browser.saved_view(self.folder, self.record, snapshot)
            return {
                MIME_TYPE: asdict(view),
                "text/html": html.render(snapshot, view.log_tail.lines),
                "text/plain": text.render(snapshot, view.log_tail.lines),
            }

    def display_of(self, event: events.Displayed) -> dict[str, Any]:
        message: dict[str, Any] = json.loads(self.folder.inside(event.path).read_bytes())
        return message

    def _keep_recorder_alive(self) -> None:
        if self.parent:  # one recorder serves them all
            self.parent.snapshot()
            return
        if self._revivals > _FRUITLESS_REVIVALS:
            self._revivals = 0
            reason = "".join(logs.page(self.folder.recorder_log, 1)[0])
            hint = f"Check the disk, and see {self.folder.recorder_log}."
            raise Error("recorder-failed", f"{self.name} cannot be followed: {reason}", hint)
        with contextlib.suppress(FileNotFoundError):  # deleted just now
            self._revivals += recorder.ensure_running(self.home, self.folder)


def seconds_of(timeout: Any) -> float | None:
    is_seconds = timeout is None or isinstance(timeout, (int, float))
    seconds: float | None = timeout if is_seconds else OPTIONS["timeout"].read(timeout)
    return seconds


def find(name: str, *, trust: bool = False, place: remote.Place | None = None) -> LiveRun:
    """In this home folder, or else on the cluster."""
    home = Home()
    return LiveRun(home, remote.locate(home, name, place or remote.Place()), trust=trust)


def open_all(home: Home) -> tuple[list[LiveRun], list[Error]]:
    """The readable runs, newest first, and what is wrong with the others."""
    readable, damaged = [], []
    for folder in home.folders():
        try:
            readable.append(LiveRun(home, folder))
        except Error as error:
            if folder.path.exists():
                damaged.append(error)
    return sorted(readable, key=lambda live: live.record.created, reverse=True), damaged


def delete(home: Home, folder: RunFolder, *, only_here: bool = False) -> None:
    """Stop a run and remove it, damaged or not, with the data that no other run uses."""
    try:
        run = LiveRun(home, folder)
        if not only_here or run.parent or run.record.plan.engine == "local":
            run.discard()
    except Error as error:
        if error.code in OUT_OF_TOUCH:
            hint = (
                f"Try again later. `mltrain delete --forget {folder.name}` leaves the cluster be."
            )
            raise Error(error.code, error.message, hint) from None
        if error.code not in ("damaged-run", "newer-format", "no-such-run") or folder.parent:
            raise
    home.remove(folder)
    home.remove_unused_blobs()
