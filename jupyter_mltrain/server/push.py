"""Serves the one websocket of a page, which says which runs it shows and is sent their changes."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from typing import Any

from jupyter_server.auth.decorator import authorized, ws_authenticated
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.base.websocket import WebSocketMixin
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from ..errors import Error
from ..views.model import Push, RunSummary
from .base import AUTH_RESOURCE, MALFORMED_BODY
from .service import Service

# How often an active run is looked at, and how often everything else.
_RUN_SECONDS = 0.04
_LIST_SECONDS = 1.0
_MOST_WATCHED = 500

# The websocket's codes for closing.
_UNSUPPORTED_DATA = 1003
_INTERNAL_ERROR = 1011


class _Changes:
    """Remembers what one page has been sent, and works out what it needs next."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._sent: dict[str, object] = {}  # by run: its version, or the code of its problem
        self._settled: set[str] = set()  # ended or unreadable, so looked at only with the list
        self._listed: dict[str, RunSummary] | None = None
        self._listed_at = 0.0

    @property
    def follows_an_active_run(self) -> bool:
        return len(self._settled) < len(self._sent)

    def collect(
        self, watched: list[str], resend: list[str], wants_list: bool
    ) -> dict[str, Any] | None:
        """Return a `Push` as JSON data, or None if nothing has changed."""
        self._sent = {
            name: version
            for name, version in self._sent.items()
            if name in watched and name not in resend
        }
        self._settled.intersection_update(self._sent)
        push = vars(Push(views={}, problems={}, summaries=[], removed=[], is_whole_list=False))
        is_list_due = time.monotonic() > self._listed_at + _LIST_SECONDS
        for name in watched:
            if is_list_due or name not in self._settled:
                self._add_run(push, name)
        if is_list_due or (wants_list and self._listed is None):
            self._listed_at = time.monotonic()
            if wants_list:
                self._add_list(push)
        return push if any(push.values()) else None

    def _add_run(self, push: dict[str, Any], name: str) -> None:
        """Add a run's view, or the problem with it, unless the page has that already."""
        try:
            run = self._service.find_run(name)
            version = (run.name, *run.version())
            if version != self._sent.get(name):
                view = run.view()
                push["views"][name] = self._service.to_json(view)
                self._sent[name] = version
                if view.finished:
                    self._settled.add(name)
        except Error as error:
            if error.code != self._sent.get(name):
                push["problems"][name] = error.as_json()
            self._sent[name] = error.code
            self._settled.add(name)

    def _add_list(self, push: dict[str, Any]) -> None:
        """Add the summaries that are new or have changed, and the names of runs that have gone."""
        before = self._listed or {}
        now = self._service.summaries()
        push["summaries"] = [
            self._service.to_json(summary)
            for name, summary in now.items()
            if not _is_same(summary, before.get(name))
        ]
        push["removed"] = list(before.keys() - now.keys())
        push["is_whole_list"] = self._listed is None
        self._listed = now


def _is_same(summary: RunSummary, other: RunSummary | None) -> bool:
    return summary is other or summary == other  # the first test is much the faster


class Watch(WebSocketMixin, WebSocketHandler, JupyterHandler):
    """Sends a page the changes of the runs that it has last asked for."""

    auth_resource = AUTH_RESOURCE

    @ws_authenticated
    @authorized
    async def get(self, *args: Any, **kwargs: Any) -> None:
        await super().get(*args, **kwargs)

    def open(self, *args: Any, **kwargs: Any) -> None:
        super().open(*args, **kwargs)
        self._watched: list[str] = []
        self._resend: list[str] = []
        self._wants_list = False
        self._has_new_request = asyncio.Event()
        self._task = asyncio.create_task(self._push_changes())

    def on_message(self, message: str | bytes) -> None:
        try:
            request = json.loads(message)
            self._watched = [str(name) for name in request.get("runs", [])][:_MOST_WATCHED]
            self._resend += [str(name) for name in request.get("again", [])][:_MOST_WATCHED]
            self._wants_list = bool(request.get("list"))
        except MALFORMED_BODY:
            reason = 'Send JSON such as {"runs": ["digits-ab12"], "list": true}.'
            self.close(_UNSUPPORTED_DATA, reason)
        self._has_new_request.set()

    def on_close(self) -> None:
        if hasattr(self, "_task"):  # it may never have opened
            self._task.cancel()

    async def _push_changes(self) -> None:
        """Send what has changed, until the socket closes."""
        changes = _Changes(self.settings["mltrain"])
        try:
            while True:
                self._has_new_request.clear()
                resend = self._resend
                self._resend = []
                push = await asyncio.to_thread(
                    changes.collect, self._watched, resend, self._wants_list
                )
                if push:
                    await self.write_message(json.dumps(push))  # waits for a slow page
                pause = _RUN_SECONDS if changes.follows_an_active_run else _LIST_SECONDS
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_new_request.wait(), pause)
        except WebSocketClosedError:
            pass
        except Exception:
            self.log.exception("The runs could not be followed.")
            self.close(_INTERNAL_ERROR)  # the page shows the loss, and connects again
