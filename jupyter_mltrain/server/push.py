"""The one websocket of a page. It says which runs it shows, and is sent whatever changes."""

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
from .handlers import AUTH_RESOURCE
from .service import Service

_RUN_SECONDS, _LIST_SECONDS = 0.04, 1.0
_MOST_WATCHED = 500


class _Changes:
    """What one page has been sent, and so what it needs next."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._sent: dict[str, object] = {}  # by run: its version, or the problem with it
        self._settled: set[str] = set()  # ended or unreadable, so looked at only with the list
        self._listed: dict[str, RunSummary] | None = None
        self._listed_at = 0.0

    @property
    def follows_a_run(self) -> bool:
        return len(self._settled) < len(self._sent)

    def collect(self, watched: list[str], again: list[str], lists: bool) -> dict[str, Any] | None:
        self._sent = {n: v for n, v in self._sent.items() if n in watched and n not in again}
        self._settled.intersection_update(self._sent)
        push: dict[str, Any] = vars(Push({}, {}, [], [], False))
        is_due = time.monotonic() > self._listed_at + _LIST_SECONDS
        for name in watched:
            if is_due or name not in self._settled:
                self._add_run(push, name)
        if is_due or (lists and self._listed is None):
            self._listed_at = time.monotonic()
            if lists:
                self._add_list(push)
        return push if any(push.values()) else None

    def _add_run(self, push: dict[str, Any], name: str) -> None:
        try:
            run = self._service.run(name)
            version = (run.name, *run.version())
            if version != self._sent.get(name):
                view = run.view()
                push["views"][name] = self._service.located(view)
                self._sent[name] = version
                if view.finished:
                    self._settled.add(name)
        except Error as error:
            if error.code != self._sent.get(name):
                push["problems"][name] = error.as_json()
            self._sent[name] = error.code
            self._settled.add(name)

    def _add_list(self, push: dict[str, Any]) -> None:
        before, now = self._listed or {}, self._service.summaries()
        changed = (run for name, run in now.items() if not _same(run, before.get(name)))
        push["summaries"] = [self._service.located(summary) for summary in changed]
        push["removed"] = list(before.keys() - now.keys())
        push["is_whole_list"], self._listed = self._listed is None, now


def _same(summary: RunSummary, other: RunSummary | None) -> bool:
    return summary is other or summary == other


class Watch(WebSocketMixin, WebSocketHandler, JupyterHandler):
    auth_resource = AUTH_RESOURCE

    @ws_authenticated
    @authorized
    async def get(self, *args: Any, **kwargs: Any) -> None:
        await super().get(*args, **kwargs)

    def open(self, *args: Any, **kwargs: Any) -> None:
        super().open(*args, **kwargs)
        self._watched: list[str] = []
        self._again: list[str] = []
        self._lists = False
        self._asked = asyncio.Event()
        self._task = asyncio.create_task(self._push())

    def on_message(self, message: str | bytes) -> None:
        try:
            request = json.loads(message)
            self._watched = [str(name) for name in request.get("runs", [])][:_MOST_WATCHED]
            self._again += [str(name) for name in request.get("again", [])][:_MOST_WATCHED]
            self._lists = bool(request.get("list"))
        except (ValueError, AttributeError, TypeError, RecursionError):
            self.close(1003, 'Send JSON such as {"runs": ["digits-ab12"], "list": true}.')
        self._asked.set()

    def on_close(self) -> None:
        if hasattr(self, "_task"):
            self._task.cancel()

    async def _push(self) -> None:
        changes = _Changes(self.settings["mltrain"])
        try:
            while True:
                self._asked.clear()
                again, self._again = self._again, []
                push = await asyncio.to_thread(changes.collect, self._watched, again, self._lists)
                if push:
                    await self.write_message(json.dumps(push))  # waits for a slow page
                with contextlib.suppress(TimeoutError):
                    pause = _RUN_SECONDS if changes.follows_a_run else _LIST_SECONDS
                    await asyncio.wait_for(self._asked.wait(), pause)
        except WebSocketClosedError:
            pass
        except Exception:
            self.log.exception("The runs could not be followed.")
            self.close(1011)  # the page shows the loss, and connects again
