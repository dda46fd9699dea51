"""Serves Apache Submarine's routes, in its envelope, for the scripts that its users have."""

from __future__ import annotations

import asyncio
from http import HTTPStatus
from typing import Any, ClassVar

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..errors import Error
from ..monitor import live
from ..monitor.live import LiveRun, open_all
from ..records import logs
from ..records.plans import SubmarineRequest
from ..runtime.events import Status
from ..views.data import timestamp
from .base import Api, http_status

_JOB_FORM = "SubmarineJob"
_EXPERIMENT_FORM = "SubmarineExperiment"
_STATUSES = {Status.PENDING: "Created", Status.STOPPED: "Deleted"}  # the others are as ours
_LOG_LINES = 5000


class _Enveloped(Api):
    """A handler for the runs of one form of spec, which answers in Submarine's envelope."""

    form: ClassVar[str]

    def answer(self, result: Any, status: int = 200, message: str | None = None) -> None:
        self.set_status(status)
        envelope = {
            "status": HTTPStatus(status).name,
            "code": status,
            "success": status < 300,
            "message": message,
            "result": result,
            "attributes": {},
        }
        self.reply(envelope)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, Error):
            self.answer(None, http_status(error), "\n".join(error.lines()))
        else:
            self.answer(None, status_code, HTTPStatus(status_code).phrase)

    def find_runs(self, identity: str | None) -> list[LiveRun]:
        """Return all runs of this form, or the one with this id of Submarine's or name of ours."""
        all_runs, _ = open_all(self.service.home)
        found = []
        for run in all_runs:
            request = run.record.plan.submarine
            if request and request.form == self.form and identity in (None, run.name, request.id):
                found.append(run)
        if identity is not None and not found:
            raise Error("no-such-run", f"There is no `{identity}`.", "GET on the list has the ids.")
        return found

    def has_wanted_status(self, status: str) -> bool:
        """Tell whether the query asks for this status, or for none in particular."""
        return self.arguments.get("status", "").lower() in ("", status.lower())


class _Runs(_Enveloped):
    """Lists, shows, starts and deletes runs."""

    status_when_accepted: ClassVar[int]

    @web.authenticated
    @authorized
    async def get(self, identity: str | None = None) -> None:
        if identity == "ping":
            self.answer("Pong")
            return
        found = await asyncio.to_thread(self._describe_runs, identity)
        if identity:
            self.answer(found[0])
        else:
            self.answer([each for each in found if self.has_wanted_status(each["status"])])

    @web.authenticated
    @authorized(action="execute")
    async def post(self, identity: str | None = None) -> None:
        if identity:
            raise web.HTTPError(405)
        self.answer(await asyncio.to_thread(self._start), self.status_when_accepted)

    @web.authenticated
    @authorized
    async def delete(self, identity: str | None = None) -> None:
        if not identity:
            raise web.HTTPError(405)
        [run] = await asyncio.to_thread(self.find_runs, identity)
        described = await asyncio.to_thread(_describe, run)
        await asyncio.to_thread(live.delete, run.home, run.folder)
        self.answer(described | {"status": "Deleted"})

    def _describe_runs(self, identity: str | None) -> list[dict[str, Any]]:
        return [_describe(run) for run in self.find_runs(identity)]

    def _start(self) -> dict[str, Any]:
        """Start the spec in the body, and describe its run."""
        from ..submit.specs.applying import SpecSubmission

        applying = SpecSubmission(self.request.body, {}, label="the body", folder=self.service.root)
        applying.refuse_errors()
        if [spec.submarine for spec in applying.file.specs] != [self.form]:
            hint = "`jobs` takes one spec with `librarySpec`, and `experiment` one with `meta`."
            raise Error("bad-request", "The body is not this route's kind of spec.", hint)
        [run] = applying.start()
        assert isinstance(run, LiveRun)
        return _describe(run) | {"status": "Accepted"}


class Jobs(_Runs):
    """Takes the job specs of Submarine 0.3."""

    form = _JOB_FORM
    status_when_accepted = 202


class Experiments(_Runs):
    """Takes the experiment specs of later versions."""

    form = _EXPERIMENT_FORM
    status_when_accepted = 200


class _Logs(_Enveloped):
    """Gives the logs of one run, or of all."""

    @web.authenticated
    @authorized
    async def get(self, identity: str | None = None) -> None:
        found = await asyncio.to_thread(self._read_logs, identity)
        self.answer(found[0] if identity and found else found)

    def _read_logs(self, identity: str | None) -> list[dict[str, Any]]:
        by_id = {_request_of(run).id: run for run in self.find_runs(identity)}
        return [
            _logs_of(run)
            for run in by_id.values()
            if self.has_wanted_status(_status_name(run.snapshot().status))
        ]


class JobLogs(_Logs):
    form = _JOB_FORM


class ExperimentLogs(_Logs):
    form = _EXPERIMENT_FORM


def _request_of(run: LiveRun) -> SubmarineRequest:
    request = run.record.plan.submarine
    assert request
    return request


def _id_field(run: LiveRun) -> dict[str, Any]:
    request = _request_of(run)
    key = "jobId" if request.form == _JOB_FORM else "experimentId"
    return {key: request.id}


def _status_name(status: Status) -> str:
    return _STATUSES.get(status, status.value)


def _describe(run: LiveRun) -> dict[str, Any]:
    """Return a run as Submarine describes one, with our name for it and our findings."""
    state = run.snapshot()
    foreign = run.record.plan.foreign
    return {
        **_id_field(run),
        "name": run.record.title,
        "identifier": run.name,
        "uid": foreign.uid if foreign else None,
        "status": _status_name(state.status),
        "acceptedTime": timestamp(state.created),
        "createdTime": timestamp(state.created),
        "runningTime": timestamp(state.started),
        "finishedTime": timestamp(state.finished),
        "spec": _request_of(run).spec,
        "findings": [vars(finding) for finding in state.findings],
    }


def _logs_of(run: LiveRun) -> dict[str, Any]:
    """Return the end of each replica's log, under the name of its pod."""
    foreign = run.record.plan.foreign
    job = foreign.name if foreign else run.name
    content = []
    for replica, path in run.log_files(None).items():
        lines, _ = logs.page(path, _LOG_LINES)
        content.append({"podName": f"{job}-{replica}", "podLog": lines})
    return _id_field(run) | {"logContent": content}
