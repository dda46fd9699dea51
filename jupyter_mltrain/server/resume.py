"""Serves the route that resumes a run."""

from __future__ import annotations

import asyncio
import contextlib
import json
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..errors import Error
from ..submit.continuing import Continuation
from .base import MALFORMED_BODY, Api, as_parameters


class Resume(Api):
    """Starts a run that goes on from one that has ended."""

    @web.authenticated
    @authorized(action="execute")
    async def post(self, name: str) -> None:
        parameters, options = self._read_form()
        run = await self.find_run(name)
        summary = await asyncio.to_thread(
            lambda: Continuation(run, parameters, options=options).start().summary()
        )
        self.set_status(201)
        self.reply(self.service.to_json(summary))

    def _read_form(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the body's parameters and its options."""
        with contextlib.suppress(*MALFORMED_BODY):
            form = json.loads(self.request.body or "{}")
            parameters = as_parameters(form.pop("parameters", {}))
            options = dict(form.pop("options", {}).items())
            if not form:
                return parameters, options
        hint = 'Send JSON such as {"parameters": {"epochs": 20}, "options": {"workers": 2}}.'
        raise Error("bad-request", "The body is not a resume request.", hint)
