"""Serves the routes for runs, schedules and the doctor."""

from __future__ import annotations

import asyncio
import contextlib
import json
import urllib.parse
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..config.cron import Cron
from ..config.options import OPTIONS
from ..errors import Error
from ..monitor import live, queries, step_stopping
from ..records import logs
from ..submit import cloning, schedules
from ..views import static
from .base import MALFORMED_BODY, Api, Base, as_parameters

_CLONE_FIELDS = {"name", "description", "schedule", "timezone"}
_CHUNK_BYTES = 1 << 20


class Runs(Api):
    """Lists the runs."""

    @web.authenticated
    @authorized
    async def get(self) -> None:
        summaries = await asyncio.to_thread(self.service.summaries)
        newest_first = sorted(summaries.values(), key=lambda run: run.created, reverse=True)
        self.reply({"runs": [self.service.to_json(summary) for summary in newest_first]})


class OneRun(Api):
    """Shows or deletes a run."""

    @web.authenticated
    @authorized
    async def get(self, name: str) -> None:
        run = await self.find_run(name)
        view = await asyncio.to_thread(run.view)
        self.reply(self.service.to_json(view))

    @web.authenticated
    @authorized
    async def delete(self, name: str) -> None:
        folder = await asyncio.to_thread(self.service.find_folder, name)
        await asyncio.to_thread(live.delete, self.service.home, folder)
        self.set_status(204)


class Query(Api):
    """Answers one of the queries that a view can make about a run."""

    @web.authenticated
    @authorized
    async def get(self, name: str, what: str) -> None:
        run = await self.find_run(name)
        self.reply(await asyncio.to_thread(queries.QUERIES[what], run, self.arguments))


class Stop(Api):
    """Stops a run, and answers once it has stopped."""

    @web.authenticated
    @authorized
    async def post(self, name: str) -> None:
        step = await asyncio.to_thread(step_stopping.find_without_run, self.service.home, name)
        if step:
            run, key = step
            await asyncio.to_thread(step_stopping.stop, run, key)
        else:
            run = await self.find_run(name)
            await asyncio.to_thread(run.stop)
        summary = await asyncio.to_thread(run.summary)
        self.reply(self.service.to_json(summary))


class Clone(Api):
    """Starts a clone of a run, or makes a schedule of clones."""

    @web.authenticated
    @authorized(action="execute")
    async def post(self, name: str) -> None:
        parameters, fields = self._read_form()
        title = fields.get("name") or None
        description = fields.get("description")
        run = await self.find_run(name)
        clone = await asyncio.to_thread(cloning.Clone, run, parameters, title, description)
        if fields.get("schedule"):
            zone = OPTIONS["timezone"].read(fields["timezone"]) if fields.get("timezone") else None
            schedule = await asyncio.to_thread(clone.schedule, Cron.read(fields["schedule"], zone))
            answer = vars(schedule.view())
        else:
            summary = await asyncio.to_thread(lambda: clone.start().summary())
            answer = self.service.to_json(summary)
        self.set_status(201)
        self.reply(answer)

    def _read_form(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the body's parameters and its other fields."""
        with contextlib.suppress(*MALFORMED_BODY):
            form = json.loads(self.request.body or "{}")
            parameters = as_parameters(form.pop("parameters", {}))
            fields = {name: text.strip() for name, text in form.items()}
            if fields.keys() <= _CLONE_FIELDS:
                return parameters, fields
        hint = (
            'Send JSON such as {"name": "digits", "parameters": {"lr": 0.01}}. See docs/server.md.'
        )
        raise Error("bad-request", "The body is not a clone request.", hint)


class Schedules(Api):
    """Lists the schedules."""

    @web.authenticated
    @authorized
    async def get(self) -> None:
        self.reply({"schedules": await asyncio.to_thread(self._describe_all)})

    def _describe_all(self) -> list[dict[str, Any]]:
        return [vars(schedule.view()) for schedule in schedules.of_home(self.service.home)]


class OneSchedule(Api):
    """Deletes a schedule."""

    @web.authenticated
    @authorized
    async def delete(self, name: str) -> None:
        schedule = await asyncio.to_thread(schedules.find, self.service.home, name)
        await asyncio.to_thread(schedule.delete)
        self.set_status(204)


class PauseOrResume(Api):
    """Pauses or resumes a schedule."""

    @web.authenticated
    @authorized(action="execute")
    async def post(self, name: str, action: str) -> None:
        schedule = await asyncio.to_thread(schedules.find, self.service.home, name)
        await asyncio.to_thread(schedule.pause if action == "pause" else schedule.resume)
        self.reply(vars(schedule.view()))


class Doctor(Api):
    """Examines a run, a spec or the set-up."""

    @web.authenticated
    @authorized
    async def get(self) -> None:
        path = self.arguments.get("path")
        file = await self.find_file(path) if path else None
        self.reply(await asyncio.to_thread(self._examine, file))

    def _examine(self, file: Path | None) -> Any:
        from ..diagnostics import runs, setup, specs

        run_name = self.arguments.get("run")
        if run_name:
            report = runs.examine(self.service.find_run(run_name))
        elif file:
            report = specs.of_spec(file, {}, folder=file.parent)
        else:
            report = setup.examine(None, None, self.service.root)
        has_fix = any(finding.edits or finding.code == "repaired" for finding in report.findings)
        answer = report.as_json() | {"fixed": report.fixed if has_fix else None}
        return self._with_relative_paths(answer)

    def _with_relative_paths(self, data: Any) -> Any:
        """Take the server's root off every path in the texts of JSON data."""
        escaped_root = json.dumps(f"{self.service.root}/")[1:-1]  # without its quotes
        return json.loads(json.dumps(data).replace(escaped_root, ""))


class Download(Base):
    """Sends an artifact, a log or a search's table as a file."""

    @property
    def content_security_policy(self) -> str:
        return f"{super().content_security_policy}; sandbox; default-src 'none'"

    @web.authenticated
    @authorized
    async def get(self, name: str) -> None:
        self.check_xsrf_cookie()  # as for Jupyter's own files: no other site may embed it
        run = await self.find_run(name)
        content, filename = await asyncio.to_thread(queries.download, run, self.arguments)
        self.set_header("Content-Type", "application/octet-stream")
        quoted = urllib.parse.quote(filename)
        self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{quoted}")
        if isinstance(content, bytes):
            self.write(content)
        elif logs.size(content):  # a replica that has not started has no log
            with content.open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                    self.write(chunk)
                    await self.flush()


class Plotly(Base):
    """Sends our build of plotly.js."""

    @web.authenticated
    @authorized
    def get(self) -> None:
        self.set_header("Content-Type", "text/javascript")
        self.finish(static.script("plotly"))


class Unknown(Api):
    """Refuses any other path under our prefix."""

    @web.authenticated
    def get(self) -> None:
        raise Error("no-such-route", f"{self.request.path} is not a route.", "See docs/server.md.")

    post = put = patch = delete = get
