"""The HTTP routes. Each needs Jupyter's login, and turns an `Error` into a 4xx."""

from __future__ import annotations

import asyncio
import json
import urllib.parse
from pathlib import Path
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler, JupyterHandler
from tornado import web

from ..config.cron import Cron
from ..config.options import OPTIONS
from ..config.parsers import Text
from ..errors import Error
from ..monitor import live, queries
from ..records import logs
from ..submit import cloning, schedules
from ..views import static
from .service import Service

PREFIX = "mltrain/api/v1"

AUTH_RESOURCE = "mltrain"

_STATUS_OF = {
    "untrusted-run": 403,
    "damaged-run": 409,
    "newer-format": 409,
    "wait-timeout": 409,
    "cannot-stop": 409,
    "cannot-delete": 409,
    "cannot-store": 507,
    "recorder-failed": 503,
    "cluster-unreachable": 503,
    "tensorboard-failed": 502,
}
_CHUNK_BYTES = 1 << 20


class Base(JupyterHandler):
    auth_resource = AUTH_RESOURCE

    @property
    def service(self) -> Service:
        service: Service = self.settings["mltrain"]
        return service

    @property
    def arguments(self) -> dict[str, str]:
        return {
            name: self.get_query_argument(name, strip=False)
            for name in self.request.query_arguments
        }

    async def run(self, name: str) -> live.LiveRun:
        return await asyncio.to_thread(self.service.run, name)

    async def file(self, path: str) -> Path:
        """Only one that Jupyter itself would show this user."""
        parts = [part for part in path.split("/") if part]
        asked = self.authorizer.is_authorized(self, self.current_user, "read", "contents")
        is_hidden = any(part.startswith(".") or "\0" in part for part in parts)
        if is_hidden or not (
            await ensure_async(asked) and self.service.root.joinpath(*parts).is_file()
        ):
            raise Error("no-such-file", f"There is no file `{path}`.", "Name one under the root.")
        return self.service.root.joinpath(*parts)

    def reply(self, data: Any) -> None:
        self.set_header("Content-Type", "application/json")
        self.set_header("Cache-Control", "no-store")
        self.finish(json.dumps(data))

    @staticmethod
    def status_of(error: Error) -> int:
        return 404 if error.code.startswith("no-such-") else _STATUS_OF.get(error.code, 400)

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, Error):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, Error):
            self.set_status(self.status_of(error))
            self.reply(error.as_json())
        elif status_code == 405:
            message = f"This route does not take {self.request.method}."
            self.reply(Error("bad-request", message, "See docs/server.md.").as_json())
        else:
            super().write_error(status_code, **kwargs)


class Api(Base, APIHandler):
    pass


class Runs(Api):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        summaries = await asyncio.to_thread(self.service.summaries)
        newest_first = sorted(summaries.values(), key=lambda run: run.created, reverse=True)
        self.reply({"runs": [self.service.located(summary) for summary in newest_first]})


class OneRun(Api):
    @web.authenticated
    @authorized
    async def get(self, name: str) -> None:
        run = await self.run(name)
        self.reply(self.service.located(await asyncio.to_thread(run.view)))

    @web.authenticated
    @authorized
    async def delete(self, name: str) -> None:
        await asyncio.to_thread(lambda: live.delete(self.service.home, self.service.folder(name)))
        self.set_status(204)


class Query(Api):
    @web.authenticated
    @authorized
    async def get(self, name: str, what: str) -> None:
        run = await self.run(name)
        self.reply(await asyncio.to_thread(queries.QUERIES[what], run, self.arguments))


class Stop(Api):
    @web.authenticated
    @authorized
    async def post(self, name: str) -> None:
        run = await self.run(name)
        await asyncio.to_thread(run.stop)
        self.reply(self.service.located(await asyncio.to_thread(run.summary)))


class Clone(Api):
    @web.authenticated
    @authorized(action="execute")
    async def post(self, name: str) -> None:
        parameters, texts = self._read_form()
        title, description = texts.get("name") or None, texts.get("description")
        clone = await asyncio.to_thread(
            cloning.Clone, await self.run(name), parameters, title, description
        )
        if texts.get("schedule"):
            zone = OPTIONS["timezone"].read(texts["timezone"]) if texts.get("timezone") else None
            made = await asyncio.to_thread(clone.schedule, Cron.read(texts["schedule"], zone))
            answer: Any = vars(made.view())
        else:
            answer = self.service.located(await asyncio.to_thread(lambda: clone.start().summary()))
        self.set_status(201)
        self.reply(answer)

    def _read_form(self) -> tuple[dict[str, Any], dict[str, str]]:
        try:
            form = json.loads(self.request.body or "{}")
            given = form.pop("parameters", {}).items()
            texts = {name: text.strip() for name, text in form.items()}
            if texts.keys() <= {"name", "description", "schedule", "timezone"}:
                return {k: Text(v) if isinstance(v, str) else v for k, v in given}, texts
        except (ValueError, AttributeError, TypeError, RecursionError):
            pass
        hint = (
            'Send JSON such as {"name": "digits", "parameters": {"lr": 0.01}}. See docs/server.md.'
        )
        raise Error("bad-request", "The body is not a clone request.", hint)


class Schedules(Api):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        found = await asyncio.to_thread(
            lambda: [s.view() for s in schedules.of_home(self.service.home)]
        )
        self.reply({"schedules": list(map(vars, found))})


class OneSchedule(Api):
    @web.authenticated
    @authorized
    async def delete(self, name: str) -> None:
        await asyncio.to_thread(lambda: schedules.find(self.service.home, name).delete())
        self.set_status(204)


class PauseOrResume(Api):
    @web.authenticated
    @authorized(action="execute")
    async def post(self, name: str, action: str) -> None:
        schedule = await asyncio.to_thread(schedules.find, self.service.home, name)
        await asyncio.to_thread(schedule.pause if action == "pause" else schedule.resume)
        self.reply(vars(schedule.view()))


class Doctor(Api):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        path = self.arguments.get("path")
        file = await self.file(path) if path else None
        self.reply(await asyncio.to_thread(self._examine, file))

    def _examine(self, file: Path | None) -> dict[str, Any]:
        from ..diagnostics import runs, setup, specs

        if name := self.arguments.get("run"):
            report = runs.examine(self.service.run(name))
        elif file:
            report = specs.of_spec(file, {}, folder=file.parent)
        else:
            report = setup.examine(None, None, self.service.root)
        has_fix = any(finding.edits or finding.code == "repaired" for finding in report.findings)
        told = report.as_json() | {"fixed": report.fixed if has_fix else None}
        return dict(
            json.loads(json.dumps(told).replace(json.dumps(f"{self.service.root}/")[1:-1], ""))
        )


class Download(Base):
    @property
    def content_security_policy(self) -> str:
        return f"{super().content_security_policy}; sandbox; default-src 'none'"

    @web.authenticated
    @authorized
    async def get(self, name: str) -> None:
        self.check_xsrf_cookie()  # as for Jupyter's own files: no other site may embed it
        run = await self.run(name)
        content, filename = await asyncio.to_thread(queries.download, run, self.arguments)
        self.set_header("Content-Type", "application/octet-stream")
        quoted = urllib.parse.quote(filename)
        self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{quoted}")
        if isinstance(content, bytes):
            self.write(content)
        elif logs.size(content):
            with content.open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                    self.write(chunk)
                    await self.flush()


class Plotly(Base):
    @web.authenticated
    @authorized
    def get(self) -> None:
        self.set_header("Content-Type", "text/javascript")
        self.finish(static.script("plotly"))


class Unknown(Api):
    @web.authenticated
    def get(self) -> None:
        raise Error("no-such-route", f"{self.request.path} is not a route.", "See docs/server.md.")

    post = put = patch = delete = get
