"""Schedules. Each keeps a run's record and bundles, from which Argo or the server makes runs."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..backends import registry
from ..backends.base import RemoteBackend
from ..config import names
from ..config.cron import Cron
from ..errors import Error, describe, did_you_mean
from ..monitor.live import LiveRun
from ..records import locks
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..runtime import serialization
from ..runtime.bundle import Bundle
from ..runtime.events import Finding
from ..runtime.files import make_folder, write_json
from ..views import wording
from ..views.model import ScheduleView
from . import starting
from .select_engine import ONLY_STEP

_LATE_SECONDS = 300  # a run that could not start within this long is missed


@dataclass
class _State:
    line: str
    zone: str
    next: float
    is_paused: bool = False
    latest: str | None = None  # the name of its latest run
    missed: int = 0
    note: str = ""  # about the last that were missed
    is_told: bool = True  # whether a run has that note


class Schedule:
    """Starts a job or a pipeline at set times. Get one from `schedules`, or with `schedule=`."""

    def __init__(self, home: Home, folder: RunFolder) -> None:
        self._home, self._folder, self._record = home, folder, folder.read_record()
        self._file = folder.path / "schedule.json"
        self.findings: list[str] = []
        state = self._read()
        self.name, self._cron = self._record.job, Cron(state.line, state.zone)
        self.cron, self.timezone = state.line, state.zone
        self._backend = _backend_that_starts(self._record)
        self.engine: str = self._record.plan.engine if self._backend else "server"

    @property
    def paused(self) -> bool:
        return self._read().is_paused

    @property
    def missed(self) -> int:
        """How many of its times have passed with no run. Argo does not count them."""
        return self.view().missed

    def pause(self) -> None:
        """Start no runs. One that is going goes on."""
        self._set_paused(True)

    def resume(self) -> None:
        """Go on from its next time. Those that passed meanwhile are not made up for."""
        self._set_paused(False)

    def delete(self, *, forget: bool = False) -> None:
        """Its runs stay. With `forget`, whatever it has on a cluster is left as it is."""
        self._remove(forget=forget)
        self._home.remove_unused_blobs()

    def view(self) -> ScheduleView:
        state, now = self._read(), time.time()
        overdue = [] if self._backend else self._times(state, now - _LATE_SECONDS)
        note = self._missing(overdue, "no Jupyter server was running") if overdue else state.note
        times = map(self._cron.clock, self._cron.after(now))
        coming = "" if state.is_paused else next(times, "a time that Argo knows")
        facts = (self.name, self.cron, self.timezone, self.engine, state.is_paused, coming)
        return ScheduleView(*facts, state.missed + len(overdue), note)

    def fire_if_due(self) -> str | None:
        """Return what there is to say. The time is marked as done before its run starts."""
        if self._backend or not self._times(self._read(), time.time()):
            return None
        with self._changing() as state:
            now, note = time.time(), state.note
            if not (times := self._times(state, now)):  # another server was quicker
                return None
            state.next, is_in_time = next(self._cron.after(now)), now - times[-1] <= _LATE_SECONDS
            self._miss(state, times[:-1] if is_in_time else times, "no Jupyter server was running")
            write_json(self._file, vars(state))
            if is_in_time:
                self._fire(state, times[-1])
            return f"{self.name}: {state.note}" if state.note != note else None

    def __repr__(self) -> str:
        view = self.view()
        state = "It is paused" if view.is_paused else f"Its next run is at {view.next}"
        starter = "Argo" if self._backend else "A Jupyter server on this machine, while one runs,"
        lines = [f"{self.name} is scheduled for {self._cron}. {state}. {starter} starts it."]
        return "\n".join(filter(None, [*lines, view.note, *self.findings]))

    def _fire(self, state: _State, moment: float) -> None:
        with contextlib.suppress(Error):  # it has been deleted
            if (
                state.latest
                and not LiveRun(self._home, self._home.folder(state.latest))
                .snapshot()
                .status.is_final
            ):
                self._miss(state, [moment], f"{state.latest} was still going")
                return
        hint = "A schedule does not make up for them. Clone starts one now."
        told = Finding(code="schedule-missed", message=state.note, hint=hint)
        try:
            with self._home.adding():
                bundles = starting.read_bundles(self._folder, self._record)
                run = starting.start(
                    self._home, self._record, bundles, [] if state.is_told else [told]
                )
            state.latest, state.is_told = run.name, True
        except Error as error:
            self._miss(state, [moment], f"it could not be started: {describe(error).rstrip('.')}")

    def _times(self, state: _State, until: float) -> list[float]:
        coming = itertools.chain([state.next], self._cron.after(state.next))
        return [] if state.is_paused else list(itertools.takewhile(lambda t: t <= until, coming))

    def _miss(self, state: _State, times: list[float], why: str) -> None:
        if times:
            state.missed += len(times)
            state.note, state.is_told = self._missing(times, why), False

    def _missing(self, times: list[float], why: str) -> str:
        last = f"{'the last ' * (len(times) > 1)}at {self._cron.clock(times[-1])}"
        return f"It missed {wording.counted(len(times), 'run')}, {last}: {why}."

    def _set_paused(self, is_paused: bool) -> None:
        with self._changing() as state:
            if self._backend:
                self._backend.set_paused(self._record, is_paused)
            elif is_paused:
                overdue = self._times(state, time.time() - _LATE_SECONDS)
                self._miss(state, overdue, "no Jupyter server was running")
            if state.is_paused != is_paused:
                state.is_paused, state.next = is_paused, next(self._cron.after(time.time()), 0)

    def _remove(self, *, forget: bool = False) -> None:
        if self._backend and not forget:
            was_paused = self.paused
            with contextlib.suppress(Error):  # it may have gone. Or else the next call says why
                self.pause()  # no run may start between their collection and the end
            try:
                self._collect_runs()
            except Error:
                with contextlib.suppress(Error):
                    self._set_paused(was_paused)
                raise
            self._backend.discard(self._home, self._folder, self._record)
        self._home.remove(self._folder)

    def _collect_runs(self) -> None:
        """On Argo they need the schedule's objects until their results are here."""
        if not self._backend:
            return
        directory, own = self._backend.runs_of(self._record)
        for run in (run for run in own if not run.status.is_final):
            message = f"{run.name} is still going, and needs the schedule `{self.name}`."
            raise Error(
                "cannot-delete", message, "Pause the schedule, and stop that run or wait for it."
            )
        for run in own:
            for _ in LiveRun(self._home, directory.adopt(self._home, run)).follow():
                pass

    def _read(self) -> _State:
        try:
            state: _State = serialization.from_json(_State, json.loads(self._file.read_bytes()))
        except (OSError, ValueError, TypeError):
            message = f"The schedule `{self._record.job}` has been deleted, or cannot be read."
            raise Error("no-such-schedule", message, "Schedule it again.") from None
        return state

    @contextlib.contextmanager
    def _changing(self) -> Iterator[_State]:
        self._read()
        with locks.holding(self._folder.path / "lock"):
            yield (state := self._read())
            write_json(self._file, vars(state))


def create(
    home: Home,
    draft: Record,
    bundles: dict[str, Bundle],
    cron: Cron,
    findings: list[Finding],
) -> Schedule:
    """Call it within `home.adding()`. It takes the place of the job's earlier schedule."""
    earlier = [schedule for schedule in of_home(home) if schedule.name == draft.job]
    for schedule in earlier:
        theirs = schedule._record.notebook
        if theirs and draft.notebook and theirs != draft.notebook:
            message = f"{theirs} has a schedule called `{draft.job}` already."
            hint = f"Give this one another name, or run `mltrain schedule delete {draft.job}`."
            raise Error("bad-schedule", message, hint)
        schedule._collect_runs()
    record = starting.named(home, dataclasses.replace(draft, schedule=draft.job))
    if record.is_pipeline and "" in bundles:
        bundles = {ONLY_STEP: bundles[""]}
    backend = _backend_that_starts(record)
    folder = RunFolder(make_folder(home.schedules / record.name))
    try:
        for key, bundle in bundles.items():
            bundle.seed_label += "{run}"  # or every run would draw the same numbers
            if backend:
                write_json(folder.sent_bundle(key), vars(bundle))
        starting.write_bundles(folder, bundles)
        folder.write_record(record)
        if backend and not record.plan.foreign:
            backend.submit(home, folder, record)
        state = _State(cron.line, cron.zone, next(cron.after(time.time()), 0))
        write_json(folder.path / "schedule.json", vars(state))
    except BaseException:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise
    for schedule in earlier:
        schedule._remove()
    made = Schedule(home, folder)
    made.findings = [f"{finding.message} {finding.hint}" for finding in findings]
    made.findings += [f"It replaces the one for {schedule._cron}." for schedule in earlier]
    return made


def _backend_that_starts(record: Record) -> RemoteBackend | None:
    """Return the back end that starts a schedule's runs, or None if a Jupyter server does."""
    backend = registry.of_plan(record.plan)
    if isinstance(backend, RemoteBackend) and backend.starts_runs_of(record):
        return backend
    return None


def of_home(home: Home) -> list[Schedule]:
    found = []
    for path in sorted(home.schedules.glob("*/schedule.json")):
        with contextlib.suppress(Error):  # deleted just now
            folder = RunFolder(path.parent)
            if home.started_here(folder.read_record()):  # one that was copied here runs nothing
                found.append(Schedule(home, folder))
    return found


def find(home: Home, name: str) -> Schedule:
    known = {schedule.name: schedule for schedule in of_home(home)}
    if names.job_name(name) not in known:
        hint = f"{did_you_mean(name, known)}`mltrain schedule list` shows them."
        raise Error("no-such-schedule", f"There is no schedule called `{name}`.", hint)
    return known[names.job_name(name)]


def schedules() -> list[Schedule]:
    """Those that this home folder has made, by name."""
    return of_home(Home())
