"""Runs in the leading replica and decides for the whole job: start, start again, or end.

    member -> hello(token, name, attempt, host)   whenever it is ready for an attempt
    leader -> start(attempt, hosts)               once all are ready
    member -> done | failed(failure)
    leader -> abort(attempt) | end

The first failure is the cause: the others' failures follow from it.
"""

from __future__ import annotations

import hmac
import time
from collections.abc import Callable
from typing import Any

from .. import event_stream, failures
from ..channel import Channel, Loop, listen
from ..failures import Failure
from ..launch import TRAINING_ROLES, Launch, split_address

EVALUATOR_GRACE_SECONDS = 30.0
# A peer's death can reach TensorFlow a moment before it reaches us.
_CAUSE_GRACE_SECONDS = 1.0


class Coordinator:
    def __init__(self, launch: Launch, loop: Loop, emit: Callable[..., None]) -> None:
        self._launch, self._loop, self._emit = launch, loop, emit
        self._attempt = launch.attempt
        self._names: dict[Channel, str] = {}
        self._hosts: dict[str, str] = {}
        self._deadline, self._waiting_since = launch.deadline, time.time()
        self._ready: set[str] = set()
        self._done: set[str] = set()
        self._running = self._ended = False
        self._trained_at: float | None = None
        self._suspect: tuple[float, Failure] | None = None
        host, port = split_address(launch.coordinator)
        self._listener = listen(host if launch.loopback_only else "", port)
        loop.watch(self._listener, self._accept)

    def tick(self) -> None:
        now = time.time()
        if self._ended:
            return
        patience = self._launch.start_timeout
        if self._deadline and now > self._deadline:
            self._end(failures.timed_out())
        elif patience and not self._running and now > self._waiting_since + patience:
            absent = [peer.name for peer in self._launch.peers if peer.name not in self._ready]
            self._end(failures.never_started(absent, patience))
        elif self._suspect and now > self._suspect[0] + _CAUSE_GRACE_SECONDS:
            self._fail(self._blame_absent_peer(self._suspect[1]))
        elif self._trained_at and now > self._trained_at + EVALUATOR_GRACE_SECONDS:
            self._emit(
                "finding",
                code="evaluator-stopped",
                message=f"The evaluator was stopped {EVALUATOR_GRACE_SECONDS:.0f} s after "
                "training ended.",
                hint="Let its loop end once it has seen the last checkpoint.",
            )
            self._end(None)

    def _accept(self) -> None:
        Channel(self._loop, self._listener.accept()[0], self._on_message)

    def _on_message(self, channel: Channel, message: event_stream.Event | None) -> None:
        name = self._names.get(channel)
        if self._ended:
            return
        if message is None:
            if name:
                self._lose(channel)
        elif message["type"] == "hello":
            self._on_hello(channel, message)
        elif name and self._running and message["type"] == "done":
            self._on_done(name)
        elif name and self._running and message["failure"].get("needs_peer"):
            self._suspect = self._suspect or (time.time(), message["failure"])
        elif name and self._running:
            self._fail(message["failure"])

    def _on_hello(self, channel: Channel, message: event_stream.Event) -> None:
        token = str(message.get("token")).encode(errors="replace")
        if not hmac.compare_digest(token, self._launch.token.encode()):
            channel.close()
            return
        for stale in [
            c for c, n in self._names.items() if n == message["name"] and c is not channel
        ]:
            stale.close()  # its replacement has come before its machine was missed
            self._lose(stale)
        self._names[channel] = message["name"]
        if self._ended:
            channel.send("end", succeeded=False)
            return
        if message.get("host"):
            self._hosts[message["name"]] = message["host"]
        self._ready.add(message["name"])
        self._attempt = max(self._attempt, message["attempt"])
        if not self._running and len(self._ready) == len(self._launch.peers):
            self._running = True
            if self._launch.timeout and not self._deadline:
                self._deadline = time.time() + self._launch.timeout
            self._emit("started", attempt=self._attempt, deadline=self._deadline)
            self._tell_all("start", attempt=self._attempt, hosts=self._hosts)

    def _lose(self, channel: Channel) -> None:
        name = self._names.pop(channel)
        self._ready.discard(name)
        self._fail(failures.lost(self._launch.run, name))

    def _on_done(self, name: str) -> None:
        self._done.add(name)
        busy = {peer.role for peer in self._launch.peers if peer.name not in self._done}
        if busy.isdisjoint(TRAINING_ROLES):
            self._trained_at = self._trained_at or time.time()
            if "evaluator" not in busy:
                self._end(None)

    def _blame_absent_peer(self, failure: Failure) -> Failure:
        finished = [peer.name for peer in self._launch.peers if peer.name in self._done]
        if not finished or self._launch.has_servers:
            return failure
        return failure | {
            "code": "workers-diverged",
            "message": f"{failure['replica']} waited for {', '.join(finished)}, which had "
            "already finished the code.",
            "hint": "Every worker must take part in each `fit` and `strategy.run`: move the "
            "call out of the branch that only some of them take.",
            "final": True,
        }

    def _fail(self, failure: Failure) -> None:
        if not self._running:
            return
        if failure.get("final") or self._attempt >= self._launch.retries:
            self._end(failure)
            return
        self._attempt += 1
        self._running, self._trained_at, self._suspect = False, None, None
        self._waiting_since = time.time()
        self._ready.clear()
        self._done.clear()
        self._emit("retry", attempt=self._attempt, failure=failure)
        self._tell_all("abort", attempt=self._attempt)

    def _end(self, failure: Failure | None) -> None:
        self._ended = True
        self._emit("verdict", failure=failure)
        self._tell_all("end", succeeded=failure is None)

    def _tell_all(self, kind: str, **fields: Any) -> None:
        for channel in self._names:
            channel.send(kind, **fields)
