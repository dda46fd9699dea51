"""A run as the front ends see it: its latest snapshot, kept true by keeping its recorder alive."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import recorder
from ..backends import registry
from ..config.options import DIRECT, LOCAL, OPTIONS
from ..config.pipeline import known_step
from ..errors import OUT_OF_TOUCH, Error, RunFailed, WaitTimeout, did_you_mean
from ..pipelines.folders import with_outputs
from ..records import logs, recovery
from ..records.folder import EventReader, RunFolder
from ..records.home import Home
from ..records.snapshot import Snapshot
from ..records.steps import CONDITION, Node, PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime import events, spaces
from ..runtime.events import Failure, Finding, Status
from ..runtime.files import FULL_DISK_SECONDS
from ..views import browser, html, text
from ..views.model import RunSummary, RunView
from . import remote, unattached
from .outputs import Outputs, partial_outputs, untrusted

MIME_TYPE = "application/vnd.mltrain.run+json"

_POLL_SECONDS = 0.03
_MOST_RESTARTS = 5  # of a recorder that records nothing
_STOP_SECONDS = 90
_USUAL_STOP_SECONDS = 2  # after this long, look for what keeps a run from stopping
_DISK_FULL = Finding(
    "disk-full",
    "The disk of the home folder is full, so nothing more can be recorded.",
    f"Free some space, as with `mltrain clean --older-than 7d`. A local run waits for that for "
    f"{FULL_DISK_SECONDS // 60} minutes, and loses nothing.",
)


class LiveRun:
    """One run, to read, follow and stop. Threads can share it."""

    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        *,
        trust: bool = False,
        parent: LiveRun | None = None,
    ) -> None:
        """Open a run. `parent` is the search or the pipeline that it is in, if that is open."""
        self.home = home
        self.folder = folder
        self.name = folder.name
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
        self._restarts = 0  # of its recorder, since the last event
        self._is_disk_full = False

    def snapshot(self) -> Snapshot:
        """Return the run as it is now, and start its recorder again if that has died."""
        with self.lock:
            if not self.folder.record_file.exists():
                hint = "`mltrain list` shows the runs that are left."
                raise Error("no-such-run", f"{self.name} has been deleted.", hint)
            if self._reader is None:
                self._reader = EventReader(self.folder, self.record)
            reader = self._reader
            for _ in reader.read_new():
                self._restarts = 0
            if not reader.snapshot.status.is_final and self._is_followed:
                self._keep_recorder_alive()
            self._note_full_disk(reader.snapshot)
            self._note_unattached(reader.snapshot)
            return reader.snapshot

    def _note_full_disk(self, snapshot: Snapshot) -> None:
        """Keep a finding up while the disk is full. The recorder has no room to record one."""
        is_full = not snapshot.status.is_final and self.home.is_full()
        if is_full or self._is_disk_full:
            findings = [finding for finding in snapshot.findings if finding != _DISK_FULL]
            if is_full:
                findings.append(_DISK_FULL)
            snapshot.findings = findings
        self._is_disk_full = is_full

    def _note_unattached(self, snapshot: Snapshot) -> None:
        """Keep a finding up from when the run has outlived its kernel until it is attached."""
        if snapshot.status is not Status.SUCCEEDED or self.parent or not self._is_followed:
            return
        others = [finding for finding in snapshot.findings if finding.code != unattached.CODE]
        finding = unattached.finding(self.folder)
        snapshot.findings = [*others, finding] if finding else others

    def trials(self) -> SearchSnapshot:
        """Return the snapshot of a search, or raise if the run is not one."""
        snapshot = self.snapshot()
        if not isinstance(snapshot, SearchSnapshot):
            hint = "Only a search, which `%%experiment` starts, has trials."
            raise Error("no-such-trial", f"{self.name} is not a search.", hint)
        return snapshot

    def trial(self, name: str) -> LiveRun:
        """Open a trial, by its name or its key."""
        key = name.removeprefix(f"{self.name}-")
        if key not in self.trials().trials:
            hint = f"`mltrain trials {self.name}` lists them."
            raise Error("no-such-trial", f"{self.name} has no trial `{name}`.", hint)
        return LiveRun(self.home, self.folder.trial(key), trust=self.trusted, parent=self)

    def steps(self) -> PipelineSnapshot:
        """Return the snapshot of a pipeline, or raise if the run is not one."""
        snapshot = self.snapshot()
        if not isinstance(snapshot, PipelineSnapshot):
            raise Error(
                "no-such-step",
                f"{self.name} is not a pipeline.",
                "Give the name of a pipeline. `mltrain list` shows the runs.",
            )
        return snapshot

    def step(self, key: str) -> LiveRun:
        """Open the run of a step, or raise if it has none."""
        node = self.steps().nodes.get(key)
        if node is None or not node.has_run:
            message = f"{self.name} has no run of the step `{key}`."
            raise Error("no-such-step", message, self._why_no_run(node))
        return LiveRun(self.home, self.folder.step(key), trust=self.trusted, parent=self)

    def _why_no_run(self, node: Node | None) -> str:
        if node and not node.status.is_final:
            return "It has not started."
        if node and node.reason:
            return node.reason
        return f"`mltrain show {self.name}` lists its steps."

    def part(self, name: str) -> LiveRun:
        """Open a trial, a step, or a trial of a step."""
        if not self.record.is_pipeline:
            return self.trial(name)
        key = name.removeprefix(f"{self.name}-")
        if key in self.steps().nodes or "-" not in key:
            return self.step(key)
        step_key = key.rpartition("-")[0]
        return self.step(step_key).trial(name)

    def follow(self, seconds: float | None = None) -> Iterator[Snapshot]:
        """Yield snapshots until the run is over, or raise `WaitTimeout` after so many seconds."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while True:
            snapshot = self.snapshot()
            is_over = snapshot.status.is_final  # it may change while the caller has it
            yield snapshot
            if is_over:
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

    def follow_until(self, condition: Callable[[], bool], seconds: float | None = None) -> None:
        """Follow the run until the condition holds, or the run is over."""
        for _ in self.follow(seconds):
            if condition():
                return

    def follow_to_end(self, seconds: float | None = None) -> None:
        """Follow the run until it is over, however it ends."""
        for _ in self.follow(seconds):
            pass

    def stop(self) -> None:
        """Ask the run to stop, and wait until it has."""
        if self.snapshot().status.is_final or not self._is_followed:
            return
        parent = self.parent.record if self.parent else None
        backend = registry.of_plan(self.record.plan)
        backend.check_can_stop(self.record, parent, self.snapshot().status)
        self.folder.ask_to_stop()
        expected_by = time.monotonic() + _USUAL_STOP_SECONDS
        try:
            for snapshot in self.follow(_STOP_SECONDS):
                if time.monotonic() > expected_by and not snapshot.status.is_final:
                    self._check_stop_can_work(snapshot)
        except WaitTimeout:
            message = f"{self.name} has not ended after {_STOP_SECONDS} s."
            hint = f"It is still being stopped. `mltrain wait {self.name}` waits for that."
            raise WaitTimeout("wait-timeout", message, hint) from None

    def _check_stop_can_work(self, snapshot: Snapshot) -> None:
        """Raise if something keeps the run from being stopped for now."""
        if self._is_disk_full:
            hint = "It is stopped as soon as there is room."
            raise Error(_DISK_FULL.code, _DISK_FULL.message, hint)
        for finding in snapshot.blocking_findings:
            if finding.code in OUT_OF_TOUCH:
                hint = "It is stopped as soon as this machine reaches the cluster again."
                raise Error(finding.code, finding.message, hint)
        if not self.folder.stop_file.exists():  # the recorder has withdrawn the request
            message = f"Your account may not suspend {self.name}."
            raise Error("missing-right", message, "Ask its owner or an administrator.")

    def discard(self) -> None:
        """Stop the run, and remove what it has on a cluster."""
        if self.parent:
            message = (
                f"{self.name} is a part of {self.parent.name}, and can only be deleted with it."
            )
            raise Error("cannot-delete", message, f"Stop it, or delete {self.parent.name}.")
        if not (self.record.plan.foreign and self.record.search):  # only deleting ends that
            self.stop()
        if not self._is_followed:
            return
        if self.snapshot().engine == DIRECT:  # each step has objects of its own
            for step_folder in self.folder.step_folders():
                step_record = step_folder.read_record()
                registry.of_plan(step_record.plan).discard(self.home, step_folder, step_record)
        registry.of_plan(self.record.plan).discard(self.home, self.folder, self.record)

    def wait(self, timeout: Any = None) -> None:
        """Wait until the run is over, and raise `RunFailed` unless it has succeeded."""
        self.follow_to_end(seconds_of(timeout))
        snapshot = self.snapshot()
        if failure := snapshot.failure:
            raise run_failed(self.name, failure.message, failure)
        if snapshot.status is not Status.SUCCEEDED:
            hint = recovery.hint(self.folder, "the stop")
            if self.record.search or self.record.is_pipeline:
                hint = f"`mltrain resume {self.name}` goes on from where it was."
            hint = f"{hint} `mltrain clone {self.name}` starts it again.".strip()
            message = f"{self.name} was {snapshot.status.lower()}."
            raise RunFailed("run-stopped", message, hint, self.name)

    def outputs(self) -> Outputs:
        """Return the outputs. A search has its best trial's, with that trial's parameters."""
        snapshot = self.snapshot()
        folder = self.folder
        point = {}
        succeeded = snapshot.status is Status.SUCCEEDED
        if isinstance(snapshot, SearchSnapshot) and snapshot.best and succeeded:
            folder = folder.trial(snapshot.best.key)
            point = snapshot.best.params
        known = spaces.values_of(point)
        return Outputs(self.home, folder, known, are_ready=succeeded, trusted=self.trusted)

    def partial_outputs(self) -> Outputs:
        """Return the variables that a run had when it failed or was stopped."""
        with self.lock:
            return partial_outputs(self.home, self.folder, self.snapshot(), trusted=self.trusted)

    def representative_run(self) -> LiveRun:
        """Return the run whose logs and history stand for this one's.

        For a search that is its best trial, or else one that has failed, or else its latest.
        """
        state = self.snapshot()
        if not (isinstance(state, SearchSnapshot) and state.trials):
            return self
        failed = next(iter(state.failures.values()), None)
        chosen = state.best or failed or next(reversed(state.trials.values()))
        return self.trial(chosen.key)

    def replica_names(self, only: str | None = None) -> list[str]:
        """Return the names of all replicas, or just `only` if the run has that one."""
        if self.record.is_pipeline:
            hint = f"Name one of its steps, as in {self.name}-STEP."
            raise Error("no-such-replica", f"{self.name} is a pipeline, and has no replicas.", hint)
        names = [replica.name for replica in self.snapshot().replicas]
        if only is not None and only not in names:
            hint = f"{did_you_mean(str(only), names)}It has: {', '.join(names)}."
            raise Error("no-such-replica", f"{self.name} has no replica `{only}`.", hint)
        return names if only is None else [only]

    def log_files(self, only: str | None) -> dict[str, Path]:
        """Return the log files by replica. A pipeline's are by step, and `only` then names one."""
        if not self.record.is_pipeline:
            return {name: self.folder.log_file(name) for name in self.replica_names(only)}
        with self.lock:
            state = self.steps()
            nodes = [node for node in state.nodes.values() if node.has_run]
            if only is not None:
                known_step(only, [step.title for step in state.steps], "It")
                nodes = [
                    node for node in nodes if state.nodes[node.parent or node.key].title == only
                ]
            labelled = [(state.label_of(node), node) for node in nodes]
        files: dict[str, Path] = {}
        for label, node in labelled:
            files |= self._log_files_of_node(label, node)
        return files

    def _log_files_of_node(self, label: str, node: Node) -> dict[str, Path]:
        """Return the log files of a step, an item or a condition, by the mark of their lines."""
        folder = with_outputs(self.folder.step(node.key), node.best)
        paths = sorted(folder.path.glob("logs/*.log"))
        is_condition = node.kind == CONDITION
        if is_condition:
            label += " if"
        files = {}
        for path in paths:
            if is_condition and not logs.size(path):
                continue
            mark = f"{label} {path.stem}" if len(paths) > 1 else label
            files[mark] = path
        return files

    def log_reader(self, only: str | None) -> logs.JoinedLogs:
        """Return a reader of all the run's logs, or of those of one replica or step."""
        run = self.representative_run()
        is_marked = run.record.is_pipeline and only is None
        return logs.JoinedLogs(lambda: run.log_files(only), is_always_marked=is_marked)

    def version(self) -> tuple[int, ...]:
        """Return a value that changes whenever the view would, and costs far less."""
        snapshot = self.snapshot()
        files = [self.folder.log_file(replica.name) for replica in snapshot.replicas]
        offset = self._reader.offset if self._reader else 0
        return (offset, len(snapshot.findings), *map(logs.size, files))

    def view(self) -> RunView:
        """Return all that the live view shows."""
        with self.lock:
            return browser.run_view(self.folder, self.record, self.snapshot(), browser.LIVE_POINTS)

    def summary(self) -> RunSummary:
        """Return the run as the lists show it."""
        with self.lock:
            return browser.summary(self.record, self.snapshot(), is_own=not self.is_adopted)

    def mime_bundle(self) -> dict[str, Any]:
        """Return the forms of a cell's output that need no kernel, by MIME type."""
        with self.lock:
            snapshot = self.snapshot()
            view = browser.saved_view(self.folder, self.record, snapshot)
            return {
                MIME_TYPE: asdict(view),
                "text/html": html.render(snapshot, view.log_tail.lines),
                "text/plain": text.render(snapshot, view.log_tail.lines),
            }

    def display_of(self, event: events.Displayed) -> dict[str, Any]:
        """Return the message that the chief displayed."""
        message: dict[str, Any] = json.loads(self.folder.inside(event.path).read_bytes())
        return message

    def _keep_recorder_alive(self) -> None:
        """Start the recorder if it is not running. Raise if it keeps dying and records nothing."""
        if self.parent:  # one recorder serves them all
            self.parent.snapshot()
            return
        if self._restarts > _MOST_RESTARTS:
            self._restarts = 0
            last_lines, _ = logs.page(self.folder.recorder_log, 1)
            reason = "".join(last_lines)
            hint = f"Check the disk, and see {self.folder.recorder_log}."
            raise Error("recorder-failed", f"{self.name} cannot be followed: {reason}", hint)
        with contextlib.suppress(FileNotFoundError):  # deleted just now
            has_restarted = recorder.ensure_running(self.home, self.folder)
            if has_restarted:
                self._restarts += 1


def run_failed(name: str, reason: str, failure: Failure) -> RunFailed:
    """Return the error that a wait raises for a run that has failed."""
    message = f"{name} failed: {reason}"
    return RunFailed(failure.code, message, failure.hint, name, failure.replica, failure.traceback)


def seconds_of(timeout: Any) -> float | None:
    """Return a timeout in seconds. It may be text, such as "90s"."""
    if timeout is None or isinstance(timeout, (int, float)):
        return timeout
    seconds: float = OPTIONS["timeout"].read(timeout)
    return seconds


def find(name: str, *, trust: bool = False, place: remote.Place | None = None) -> LiveRun:
    """Open a run of this home folder, or else of the cluster."""
    home = Home()
    return LiveRun(home, remote.locate(home, name, place or remote.Place()), trust=trust)


def open_all(home: Home) -> tuple[list[LiveRun], list[Error]]:
    """Return the readable runs, newest first, and what is wrong with the others."""
    readable = []
    damaged = []
    for folder in home.folders():
        try:
            readable.append(LiveRun(home, folder))
        except Error as error:
            if folder.path.exists():
                damaged.append(error)
    return sorted(readable, key=lambda live: live.record.created, reverse=True), damaged


def delete(home: Home, folder: RunFolder, *, only_here: bool = False) -> None:
    """Stop a run and remove it, damaged or not, with the data that no other run uses."""
    delete_folder(home, folder, only_here=only_here)
    home.remove_unused_blobs()


def delete_folder(home: Home, folder: RunFolder, *, only_here: bool = False) -> None:
    """Stop a run and remove it, and leave its blobs."""
    try:
        run = LiveRun(home, folder)
        if not only_here or run.parent or run.record.plan.engine == LOCAL:
            run.discard()
    except Error as error:
        if error.code in OUT_OF_TOUCH:
            hint = (
                f"Try again later. `mltrain delete --forget {folder.name}` deletes the run here, "
                "and leaves what it has on the cluster."
            )
            raise Error(error.code, error.message, hint) from None
        if error.code not in ("damaged-run", "newer-format", "no-such-run") or folder.parent:
            raise
    home.remove(folder)
