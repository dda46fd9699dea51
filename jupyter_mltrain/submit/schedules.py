"""Schedules. Each keeps a record and bundles, from which a back end or the server makes runs."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import shutil
import time
from collections.abc import Iterator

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
from ..tracking import destinations, outbox
from ..views.model import ScheduleView
from . import lasting_results, starting
from .schedule_state import FILE_NAME, ScheduleState
from .select_engine import ONLY_STEP

_LATE_SECONDS = 300  # a run that could not start within this long is missed
_SERVER = "server"  # the engine of a schedule whose runs a Jupyter server starts
_NO_SERVER = "no Jupyter server was running"


class Schedule:
    """Starts a job or a pipeline at set times. Get one from `schedules`, or with `schedule=`."""

    def __init__(self, home: Home, folder: RunFolder) -> None:
        # Stored pickles hold these attributes by name.
        self._home = home
        self._folder = folder
        self._record = folder.read_record()
        self._file = folder.path / FILE_NAME
        state = self._read_state()
        self._cron = state.cron
        self.name = self._record.job
        self.cron = state.line
        self.timezone = state.zone
        self.engine = self._record.plan.engine if _backend_that_starts(self._record) else _SERVER
        self.findings: list[str] = []

    @property
    def paused(self) -> bool:
        """Whether it is paused."""
        return self._read_state().is_paused

    @property
    def missed(self) -> int:
        """How many of its times have passed with no run. Argo does not count them."""
        return self.view().missed

    def pause(self) -> None:
        """Start no more runs. A run that has started goes on."""
        self._set_paused(True)

    def resume(self) -> None:
        """Start runs again. Times that passed during the pause are not made up for."""
        self._set_paused(False)

    def delete(self, *, forget: bool = False) -> None:
        """Remove the schedule and keep its runs. `forget` leaves what it has on a cluster."""
        self._remove(forget=forget)
        self._home.remove_unused_blobs()

    def view(self) -> ScheduleView:
        """Return the schedule as the lists show it."""
        state = self._read_state()
        now = time.time()
        overdue = [] if self._backend else state.due_times(now - _LATE_SECONDS)
        return ScheduleView(
            name=self.name,
            cron=self.cron,
            timezone=self.timezone,
            engine=self.engine,
            is_paused=state.is_paused,
            next="" if state.is_paused else self._next_time_as_text(now),
            missed=state.missed + len(overdue),
            note=state.describe_missed(overdue, _NO_SERVER) if overdue else state.note,
        )

    def fire_if_due(self) -> str | None:
        """Start a run if one is due. Return a line for the server's log if any was missed."""
        if self._backend or not self._read_state().due_times(time.time()):
            return None
        with self._changing_state() as state:
            now = time.time()
            earlier_note = state.note
            times = state.due_times(now)
            if not times:  # another server was quicker
                return None
            is_in_time = now - times[-1] <= _LATE_SECONDS
            state.next = next(self._cron.after(now))
            state.add_missed(times[:-1] if is_in_time else times, _NO_SERVER)
            write_json(self._file, vars(state))  # the time counts as done before its run starts
            if is_in_time:
                self._start_run(state, times[-1])
            if state.note == earlier_note:
                return None
            title = f"The schedule {self.name} missed a run"
            outbox.add_alert(self._home, self._record, title, state.note)
            return f"{self.name}: {state.note}"

    def report_new_runs(self) -> None:
        """Follow the runs that a back end has started, if they are tracked or alerted of."""
        to = destinations.of_record(self._home, self._record)
        if not (to and self._backend):
            return
        directory, runs = self._backend.runs_of(self._record)
        with self._changing_state() as state:
            for run in runs:
                if run.name not in state.reported:
                    outbox.add_run(self._home, directory.adopt(self._home, run).name, to)
            state.reported = [run.name for run in runs]

    def __repr__(self) -> str:
        view = self.view()
        state = "It is paused" if view.is_paused else f"Its next run is at {view.next}"
        by_server = "Your Jupyter server starts it, so keep one running on this machine"
        starter = "Argo starts it" if self._backend else by_server
        summary = f"{self.name} is scheduled for {self._cron}. {state}. {starter}."
        return "\n".join(line for line in (summary, view.note, *self.findings) if line)

    @property
    def _backend(self) -> RemoteBackend | None:
        return None if self.engine == _SERVER else _backend_that_starts(self._record)

    def _next_time_as_text(self, now: float) -> str:
        moment = next(self._cron.after(now), None)
        if moment is None:  # an applied spec may have a line that we cannot read
            return "a time that Argo knows"
        return self._cron.clock(moment)

    def _start_run(self, state: ScheduleState, moment: float) -> None:
        """Start the run that is due at `moment`, or else count it as missed."""
        if state.latest and self._is_going(state.latest):
            state.add_missed([moment], f"{state.latest} was still going")
            return
        findings = []
        if not state.is_told:
            hint = (
                "Missed runs are not started later. To start one now, clone an earlier run of "
                "the schedule."
            )
            findings.append(Finding("schedule-missed", state.note, hint))
        try:
            with self._home.adding():
                bundles = starting.read_bundles(self._folder, self._record)
                run = starting.start(self._home, self._record, bundles, findings)
        except Error as error:
            state.add_missed([moment], f"it could not be started: {describe(error).rstrip('.')}")
            return
        state.latest = run.name
        state.is_told = True

    def _is_going(self, run_name: str) -> bool:
        try:
            run = LiveRun(self._home, self._home.folder(run_name))
            return not run.snapshot().status.is_final
        except Error:  # it has been deleted
            return False

    def _set_paused(self, is_paused: bool) -> None:
        with self._changing_state() as state:
            if self._backend:
                self._backend.set_paused(self._record, is_paused)
            elif is_paused:
                state.add_missed(state.due_times(time.time() - _LATE_SECONDS), _NO_SERVER)
            if state.is_paused != is_paused:
                state.is_paused = is_paused
                state.next = next(self._cron.after(time.time()), 0)

    def _remove(self, *, forget: bool = False) -> None:
        """Remove the schedule's folder and, unless `forget`, what its back end has of it."""
        if self._backend and not forget:
            was_paused = self.paused
            # No run may start between the collection and the end. If pausing fails, the schedule
            # has gone, or else the next call says why.
            with contextlib.suppress(Error):
                self.pause()
            try:
                self._collect_runs()
            except Error:
                with contextlib.suppress(Error):
                    self._set_paused(was_paused)
                raise
            self._backend.discard(self._home, self._folder, self._record)
        self._home.remove(self._folder)

    def _collect_runs(self) -> None:
        """Fetch the results of the back end's runs, which need the schedule's objects till then."""
        if not self._backend:
            return
        self.report_new_runs()
        directory, runs = self._backend.runs_of(self._record)
        going = [run for run in runs if not run.status.is_final]
        if going:
            message = f"{going[0].name} is still going, and needs the schedule `{self.name}`."
            hint = "Pause the schedule, and stop that run or wait for it."
            raise Error("cannot-delete", message, hint)
        for run in runs:
            LiveRun(self._home, directory.adopt(self._home, run)).follow_to_end()

    def _read_state(self) -> ScheduleState:
        try:
            return serialization.from_json(ScheduleState, json.loads(self._file.read_bytes()))
        except (OSError, ValueError):
            message = f"The schedule `{self._record.job}` has been deleted, or cannot be read."
            raise Error("no-such-schedule", message, "Schedule it again.") from None

    @contextlib.contextmanager
    def _changing_state(self) -> Iterator[ScheduleState]:
        """Yield the state under its lock, and write it back afterwards."""
        self._read_state()  # raises if there is no folder to put the lock in
        with locks.holding(self._folder.path / "lock"):
            state = self._read_state()
            yield state
            write_json(self._file, vars(state))


def create(
    home: Home, draft: Record, bundles: dict[str, Bundle], cron: Cron, findings: list[Finding]
) -> Schedule:
    """Make a schedule in place of the job's earlier one. Call it within `home.adding()`."""
    lasting_results.check(draft)
    replaced = [schedule for schedule in of_home(home) if schedule.name == draft.job]
    for schedule in replaced:
        notebook = schedule._record.notebook
        if notebook and draft.notebook and notebook != draft.notebook:
            message = f"{notebook} has a schedule called `{draft.job}` already."
            hint = f"Give this one another name, or run `mltrain schedule delete {draft.job}`."
            raise Error("bad-schedule", message, hint)
        schedule._collect_runs()
    record = starting.with_new_name(home, dataclasses.replace(draft, schedule=draft.job))
    if record.is_pipeline and starting.ONLY_BUNDLE in bundles:  # a job has become its only step
        bundles = {ONLY_STEP: bundles[starting.ONLY_BUNDLE]}
    folder = _store(home, record, bundles, cron)
    for schedule in replaced:
        schedule._remove()
    created = Schedule(home, folder)
    created.findings = [f"{finding.message} {finding.hint}" for finding in findings]
    created.findings += [f"It replaces the one for {schedule._cron}." for schedule in replaced]
    return created


def _store(home: Home, record: Record, bundles: dict[str, Bundle], cron: Cron) -> RunFolder:
    """Write a schedule's folder, and hand the schedule to its back end if that starts its runs."""
    backend = _backend_that_starts(record)
    folder = RunFolder(make_folder(home.schedules / record.name))
    try:
        for key, bundle in bundles.items():
            bundle.seed_label += "{run}"  # or every run would draw the same numbers
            if backend:
                write_json(folder.sent_bundle(key), bundle.to_json())
        starting.write_bundles(folder, bundles)
        folder.write_record(record)
        if backend and not record.plan.foreign:
            backend.submit(home, folder, record)
        state = ScheduleState(cron.line, cron.zone, next=next(cron.after(time.time()), 0))
        write_json(folder.path / FILE_NAME, vars(state))
    except BaseException:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise
    return folder


def _backend_that_starts(record: Record) -> RemoteBackend | None:
    """Return the back end that starts a schedule's runs, or None if a Jupyter server does."""
    backend = registry.of_plan(record.plan)
    if isinstance(backend, RemoteBackend) and backend.starts_runs_of(record):
        return backend
    return None


def of_home(home: Home) -> list[Schedule]:
    """Return the schedules that a home folder has made, in order of name."""
    found = []
    for path in sorted(home.schedules.glob(f"*/{FILE_NAME}")):
        with contextlib.suppress(Error):  # deleted just now
            folder = RunFolder(path.parent)
            if home.started_here(folder.read_record()):  # one that was copied here runs nothing
                found.append(Schedule(home, folder))
    return found


def find(home: Home, name: str) -> Schedule:
    """Return the schedule of the job of that name."""
    known = {schedule.name: schedule for schedule in of_home(home)}
    job = names.job_name(name)
    if job not in known:
        hint = f"{did_you_mean(name, known)}`mltrain schedule list` shows them."
        raise Error("no-such-schedule", f"There is no schedule called `{name}`.", hint)
    return known[job]


def schedules() -> list[Schedule]:
    """Return your schedules, in order of name."""
    return of_home(Home())
