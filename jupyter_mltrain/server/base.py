"""Holds what all HTTP handlers share. Each needs Jupyter's login, and refuses with JSON."""

from __future__ import annotations

import asyncio
import json
from pathlib import Path
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.base.handlers import APIHandler, JupyterHandler
from tornado.web import HTTPError

from ..config.parsers import Text
from ..errors import Error, as_error
from ..monitor.live import LiveRun
from .service import Service

PREFIX = "mltrain/api/v1"

AUTH_RESOURCE = "mltrain"

# What reading a body raises if it is not JSON, or is JSON of another shape.
MALFORMED_BODY = (ValueError, AttributeError, TypeError, RecursionError)

_STATUS_BY_CODE = {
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


def http_status(error: Error) -> int:
    """Return the status with which a request is refused for this error."""
    if error.code.startswith("no-such-"):
        return 404
    return _STATUS_BY_CODE.get(error.code, 400)


def as_parameters(sent: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters of a request's body, with their text read as by `--set`."""
    return {name: Text(value) if isinstance(value, str) else value for name, value in sent.items()}


class Base(JupyterHandler):
    """A handler that finds runs and files, and turns an `Error` into a refusal."""

    auth_resource = AUTH_RESOURCE

    @property
    def service(self) -> Service:
        service: Service = self.settings["mltrain"]
        return service

    @property
    def arguments(self) -> dict[str, str]:
        """The arguments of the query, with their spaces kept."""
        return {
            name: self.get_query_argument(name, strip=False)
            for name in self.request.query_arguments
        }

    async def find_run(self, name: str) -> LiveRun:
        return await asyncio.to_thread(self.service.find_run, name)

    async def find_file(self, path: str) -> Path:
        """Return a file under the server's root, if Jupyter itself would show it to this user."""
        parts = [part for part in path.split("/") if part]
        file = self.service.root.joinpath(*parts)
        may_read = self.authorizer.is_authorized(self, self.current_user, "read", "contents")
        is_hidden = any(part.startswith(".") or "\0" in part for part in parts)
        if is_hidden or not await ensure_async(may_read) or not file.is_file():
            raise Error("no-such-file", f"There is no file `{path}`.", "Name one under the root.")
        return file

    def reply(self, data: Any) -> None:
        """Finish the request with this JSON."""
        self.set_header("Content-Type", "application/json")
        self.set_header("Cache-Control", "no-store")
        self.finish(json.dumps(data))

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, Error):  # a refusal is no fault of the server's
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, Error):
            self.set_status(http_status(error))
            self.reply(error.as_json())
        elif isinstance(error, Exception) and not isinstance(error, HTTPError):
            self.reply(as_error(error).as_json())
        elif status_code == 405:
            message = f"This route does not take {self.request.method}."
            self.reply(Error("bad-request", message, "See docs/server.md.").as_json())
        else:
            super().write_error(status_code, **kwargs)


class Api(Base, APIHandler):
    """A handler of a route that answers with JSON."""
