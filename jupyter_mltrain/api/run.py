"""The handle on a run. It keeps nothing that the run's folder does not."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import json
import secrets
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import recorder
from ..errors import Error, RunFailed, WaitTimeout, did_you_mean
from ..runtime import wire
from ..runtime.bundle import Bundle
from ..runtime.files import write_atomically
from ..spec import values
from ..store.folder import EventReader, Record, RunFolder
from ..store.home import Home
from ..store.logs import LogReader, tail
from ..store.snapshot import Artifact, Finding, Replica, Snapshot, Status
from ..views import figure, html, text, wording
from .outputs import Outputs, untrusted

_POLL_SECONDS = 0.03
_FRUITLESS_REVIVALS = 5
_STOP_SECONDS = 60


class Run:
    """A job that is waiting, running or over. Get one from `tfjob`, `get` or `runs`."""

    def __init__(self, home: Home, folder: RunFolder, *, trust: bool = False) -> None:
        self._home, self._folder = home, folder
        self._record = folder.read_record()
        self._reader = EventReader(folder, self._record)
        self._started_here = home.started_here(self._record)
        self._trusted = trust or self._started_here
        self._outputs: Outputs | None = None
        self._revivals = 0
        self._lock = threading.RLock()  # a view may follow the run from another thread

    @property
    def name(self) -> str:
        return self._folder.name

    @property
    def kind(self) -> str:
        return self._record.kind

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def parameters(self) -> dict[str, Any]:
        """The plain values that the code reads, with credentials masked."""
        return copy.deepcopy(self._record.parameters)

    @property
    def status(self) -> Status:
        return self._snapshot().status

    @property
    def replicas(self) -> list[Replica]:
        return [copy.copy(replica) for replica in self._snapshot().replicas]

    @property
    def history(self) -> dict[str, list[float]]:
        """The chief's metrics: each name with its values so far."""
        return self._snapshot().chief.history

    @property
    def findings(self) -> list[Finding]:
        return list(self._snapshot().findings)

    @property
    def artifacts(self) -> list[Artifact]:
        """What `mlt.log_*` kept. Each has a `name`, a `kind` and an absolute `path`."""
        return [
            artifact
            if artifact.kind == "tensorboard"
            else dataclasses.replace(artifact, path=str(self._folder.inside(artifact.path)))
            for artifact in self._snapshot().artifacts
        ]

    @property
    def outputs(self) -> Outputs:
        if not self._outputs:
            succeeded = self.status is Status.SUCCEEDED
            self._outputs = Outputs(
                self._home, self._folder, succeeded=succeeded, trusted=self._trusted
            )
        return self._outputs

    def logs(self, replica: str | None = None) -> str:
        """One replica's log, or all of them with each line marked."""
        readers = self._log_readers(replica)
        return "".join(reader.read_new(to_the_end=True) for reader in readers)

    def wait(self, timeout: float | str | None = None) -> Run:
        """Return the run once it has succeeded. Raises `RunFailed` if it fails or is stopped."""
        for _ in self._follow(timeout):
            pass
        self._raise_unless_succeeded()
        return self

    def stop(self) -> None:
        """End the run and all its processes. Harmless if it is over."""
        if self.status.is_final or not self._started_here:
            return
        write_atomically(self._folder.stop_file, b"")
        for _ in self._follow(_STOP_SECONDS):
            pass

    def delete(self) -> None:
        """Stop the run, then remove its folder and the data that no other run uses."""
        if self.folder.exists():
            self.stop()
        self._home.remove(self._folder)
        self._home.remove_unused_blobs()

    def clone(self, /, **parameters: Any) -> Run:
        """Start the same code on the same data again, with these parameters changed."""
        from ..capture.parameters import read_overrides

        if not self._trusted:
            raise untrusted(self.name, "Cloning it")
        self._snapshot()
        home, record = self._home, self._record
        with home.adding():
            bundle = Bundle.read(self._folder.bundle_file)
            program = bundle.load_program(home.blobs)
            changes = read_overrides(parameters, record.parameters, program.reads)
            program.overrides |= changes
            bundle.program = program.store(home.blobs)
            shown = {name: program.masker().named(name, value) for name, value in changes.items()}
            draft = dataclasses.replace(
                record, parameters=record.parameters | shown, cloned_from=self.name
            )
            return start(home, draft, bundle, [])

    def plot(self, *metrics: str) -> Any:
        """A plotly figure of the metrics named, or of all."""
        return figure.curves(self._snapshot(), metrics)

    def __repr__(self) -> str:
        with contextlib.suppress(Error):
            return f"<Run {self.name}: {self.status}>"
        return f"<Run {self.name}: deleted>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.folder == self.folder

    def __hash__(self) -> int:
        return hash(self.folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self._home, self._folder)

    def _repr_html_(self) -> str:
        return self._drawn()["text/html"]

    def _ipython_display_(self) -> None:
        from .watching import show

        show(self)

    # The rest serves the magics, the command line and the views.

    def _snapshot(self) -> Snapshot:
        with self._lock:
            if not self._folder.record_file.exists():
                hint = "`mltrain list` shows the runs that are left."
                raise Error("no-such-run", f"{self.name} has been deleted.", hint)
            if sum(1 for _ in self._reader.read_new()):
                self._revivals = 0
            # Following another home's run would mean running its code just by looking at it.
            if not self._reader.snapshot.status.is_final and self._started_here:
                self._keep_recorder_alive()
            return self._reader.snapshot

    def _keep_recorder_alive(self) -> None:
        if self._revivals > _FRUITLESS_REVIVALS:
            self._revivals = 0
            reason = "".join(tail(self._folder.recorder_log, 1))
            hint = f"Check the disk, and see {self._folder.recorder_log}."
            raise Error("recorder-failed", f"{self.name} cannot be followed: {reason}", hint)
        with contextlib.suppress(FileNotFoundError):  # deleted just now
            self._revivals += recorder.ensure_running(self._home, self._folder)

    def _follow(self, timeout: float | str | None = None) -> Iterator[Snapshot]:
        """Snapshots until the run is over; the last one is final."""
        seconds = _seconds(timeout)
        deadline = None if seconds is None else time.monotonic() + seconds
        while True:
            snapshot = self._snapshot()
            over = snapshot.status.is_final
            yield snapshot
            if over:
                return
            if not self._started_here:
                raise untrusted(self.name, "Finishing it here")
            if deadline is not None and time.monotonic() >= deadline:
                raise WaitTimeout(
                    "wait-timeout",
                    f"{self.name} is still {snapshot.status} after {seconds:g} s.",
                    f"Wait again, or end it with `mltrain stop {self.name}`.",
                )
            time.sleep(_POLL_SECONDS)

    def _raise_unless_succeeded(self) -> None:
        snapshot = self._snapshot()
        if failure := snapshot.failure:
            message = f"{self.name} failed: {failure.message}"
            details = (self.name, failure.replica, failure.traceback)
            raise RunFailed(failure.code, message, failure.hint, *details)
        if snapshot.status is not Status.SUCCEEDED:
            hint = f"`mltrain clone {self.name}` starts it again."
            raise RunFailed("run-stopped", f"{self.name} was stopped.", hint, self.name)

    def _log_readers(self, replica: str | None) -> list[LogReader]:
        names = [each.name for each in self._snapshot().replicas]
        if replica is not None and replica not in names:
            hint = f"{did_you_mean(str(replica), names)}It has: {', '.join(names)}."
            raise Error("no-such-replica", f"{self.name} has no replica `{replica}`.", hint)
        names = names if replica is None else [replica]
        return [
            LogReader(self._folder.log_file(name), f"[{name}] " if len(names) > 1 else "")
            for name in names
        ]

    def _drawn(self) -> dict[str, str]:
        with self._lock:
            snapshot = self._snapshot()
            log_file = self._folder.log_file(wording.most_telling_replica(snapshot).name)
            lines = [line[:300] for line in tail(log_file, wording.LOG_LINES)]
            return {
                "text/html": html.render(snapshot, lines),
                "text/plain": text.render(snapshot, lines),
            }

    def _display_of(self, event: wire.Event) -> dict[str, Any]:
        message: dict[str, Any] = json.loads(self._folder.inside(event["path"]).read_bytes())
        return message


def _seconds(timeout: float | str | None) -> float | None:
    try:
        return values.duration(timeout) if isinstance(timeout, str) else timeout
    except ValueError as expected:
        message = f"The timeout cannot be {timeout!r}."
        raise Error("bad-option", message, f"It takes {expected}.") from None


def start(home: Home, draft: Record, bundle: Bundle, findings: list[wire.Event]) -> Run:
    """Name a run, store it, and leave it with a recorder. Call it within `home.adding()`."""
    name, token = home.unused_name(draft.job), secrets.token_hex(16)
    record = dataclasses.replace(
        draft, name=name, token=token, seal=home.seal(name, token), created=time.time()
    )
    folder = home.add(record, bundle, findings)
    recorder.ensure_running(home, folder)
    return Run(home, folder)


def get(name: str, *, trust: bool = False) -> Run:
    """The run of that name, or the latest run of the job of that name.

    Outputs are pickles. Those of a run that this home folder did not start need `trust=True`.
    """
    home = Home()
    return Run(home, home.find(str(name)), trust=trust)


def runs() -> list[Run]:
    """All runs, newest first. A damaged one is left out, with a warning."""
    readable, damaged = open_all(Home())
    for error in damaged:
        warnings.warn(str(error), stacklevel=2)
    return readable


def open_all(home: Home) -> tuple[list[Run], list[Error]]:
    readable, damaged = [], []
    for folder in home.folders():
        try:
            readable.append(Run(home, folder))
        except Error as error:
            if folder.path.exists():
                damaged.append(error)
    return sorted(readable, key=lambda run: run._record.created, reverse=True), damaged
