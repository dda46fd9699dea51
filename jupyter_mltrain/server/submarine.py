"""Apache Submarine's routes, in its envelope, for the scripts that its users have."""

from __future__ import annotations

import asyncio
import datetime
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
from .handlers import Api

_STATUSES = {Status.PENDING: "Created", Status.STOPPED: "Deleted"}
_LOG_LINES = 5000


class _Enveloped(Api):
    form: ClassVar[str]

    def answer(self, result: Any, status: int = 200, message: str | None = None) -> None:
        self.set_status(status)
        envelope = {"status": HTTPStatus(status).name, "code": status, "success": status < 300}
        self.reply(envelope | {"message": message, "result": result, "attributes": {}})

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, Error):
            self.answer(None, self.status_of(error), "\n".join(error.lines()))
        else:
            self.answer(None, status_code, HTTPStatus(status_code).phrase)

    def runs(self, identity: str | None = None) -> list[LiveRun]:
        """Of this form. One is found by Submarine's kind of id, or by our name for it."""
        own = [
            run
            for run in open_all(self.service.home)[0]
            if run.record.plan.submarine and run.record.plan.submarine.form == self.form
        ]
        found = [run for run in own if identity in (None, run.name, _about(run).id)]
        if identity is not None and not found:
            raise Error("no-such-run", f"There is no `{identity}`.", "GET on the list has the ids.")
        return found


class _Runs(_Enveloped):
    accepted: ClassVar[int]

    @web.authenticated
    @authorized
    async def get(self, identity: str | None = None) -> None:
        if identity == "ping":
            self.answer("Pong")
            return
        found = await asyncio.to_thread(lambda: list(map(_described, self.runs(identity))))
        self.answer(found[0] if identity else _with_status(found, self.arguments))

    @web.authenticated
    @authorized(action="execute")
    async def post(self, identity: str | None = None) -> None:
        if identity:
            raise web.HTTPError(405)
        self.answer(await asyncio.to_thread(self._start), self.accepted)

    @web.authenticated
    @authorized
    async def delete(self, identity: str | None = None) -> None:
        if not identity:
            raise web.HTTPError(405)
        [run] = await asyncio.to_thread(self.runs, identity)
        described = await asyncio.to_thread(_described, run)
        await asyncio.to_thread(live.delete, run.home, run.folder)
        self.answer(described | {"status": "Deleted"})

    def _start(self) -> dict[str, Any]:
        from ..submit.specs.applying import Applying

        applying = Applying(self.request.body, {}, label="the body", folder=self.service.root)
        applying.refuse_errors()
        if [spec.submarine for spec in applying.file.specs] != [self.form]:
            hint = "`jobs` takes one spec with `librarySpec`, and `experiment` one with `meta`."
            raise Error("bad-request", "The body is not this route's kind of spec.", hint)
        [run] = applying.start()
        assert isinstance(run, LiveRun)
        return _described(run) | {"status": "Accepted"}


class Jobs(_Runs):
    form, accepted = "SubmarineJob", 202


class Experiments(_Runs):
    form, accepted = "SubmarineExperiment", 200


class _Logs(_Enveloped):
    @web.authenticated
    @authorized
    async def get(self, identity: str | None = None) -> None:
        def read() -> list[dict[str, Any]]:
            runs = {_about(run).id: run for run in self.runs(identity)}
            described = _with_status(list(map(_described, runs.values())), self.arguments)
            return [_logs(runs[each.get("experimentId") or each["jobId"]]) for each in described]

        found = await asyncio.to_thread(read)
        self.answer(found[0] if identity and found else found)


class JobLogs(_Logs):
    form = Jobs.form


class ExperimentLogs(_Logs):
    form = Experiments.form


def _about(run: LiveRun) -> SubmarineRequest:
    assert run.record.plan.submarine
    return run.record.plan.submarine


def _identified(run: LiveRun) -> dict[str, Any]:
    about = _about(run)
    return {"jobId" if about.form == Jobs.form else "experimentId": about.id}


def _described(run: LiveRun) -> dict[str, Any]:
    state = run.snapshot()
    times = {"accepted": state.created, "created": state.created}
    return {
        **_identified(run),
        "name": run.record.title,
        "identifier": run.name,
        "uid": run.record.plan.foreign.uid if run.record.plan.foreign else None,
        "status": _STATUSES.get(state.status, state.status.value),
        **{
            f"{name}Time": moment
            and datetime.datetime.fromtimestamp(moment, datetime.UTC).isoformat(
                timespec="milliseconds"
            )
            for name, moment in (
                times | {"running": state.started, "finished": state.finished}
            ).items()
        },
        "spec": _about(run).spec,
        "findings": [vars(finding) for finding in state.findings],
    }


def _with_status(found: list[dict[str, Any]], arguments: dict[str, str]) -> list[dict[str, Any]]:
    wanted = arguments.get("status", "").lower()
    return [each for each in found if wanted in ("", each["status"].lower())]


def _logs(run: LiveRun) -> dict[str, Any]:
    job = run.record.plan.foreign.name if run.record.plan.foreign else run.name
    content = [
        {"podName": f"{job}-{replica}", "podLog": logs.page(path, _LOG_LINES)[0]}
        for replica, path in run.log_files(None).items()
    ]
    return _identified(run) | {"logContent": content}
