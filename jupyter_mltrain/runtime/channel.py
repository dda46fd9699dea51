"""A loop that waits on several descriptors, and JSON messages over a socket."""

from __future__ import annotations

import contextlib
import selectors
import socket
from collections.abc import Callable
from typing import Any

from . import event_stream

_LONGEST_MESSAGE = 1 << 20
# A machine that dies closes nothing. These notice it within a minute.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}


def listen(host: str, port: int) -> socket.socket:
    """With no host, on every address of either family."""
    if host or not socket.has_dualstack_ipv6():
        return socket.create_server((host, port))
    return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


class Loop:
    """Single-threaded, because the supervisor forks."""

    def __init__(self) -> None:
        self._selector = selectors.PollSelector()

    def watch(self, file: Any, on_readable: Callable[[], Any]) -> None:
        self._selector.register(file, selectors.EVENT_READ, on_readable)

    def close(self, file: Any) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(file)
        file.close()

    def close_all(self) -> None:
        for key in list(self._selector.get_map().values()):
            self.close(key.fileobj)

    def run_once(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            if self._selector.get_map().get(key.fd) is key:  # an earlier callback may close it
                key.data()


class Channel:
    """Calls `on_message` for each message, and with None when the other side has gone."""

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        on_message: Callable[[Channel, event_stream.Event | None], None],
    ) -> None:
        self._loop, self._connection, self._on_message = loop, connection, on_message
        self._held, self._open = b"", True
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEP_ALIVE.keys() & vars(socket).keys():
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE[name])
        loop.watch(connection, self._read)

    def send(self, kind: str, **fields: Any) -> None:
        with contextlib.suppress(OSError):  # the next read reports the loss
            self._connection.sendall(event_stream.json_line(event_stream.event(kind, **fields)))

    def close(self) -> None:
        self._open = False
        self._loop.close(self._connection)

    def _read(self) -> None:
        try:
            chunk = self._connection.recv(1 << 16)
        except OSError:
            chunk = b""
        *lines, self._held = (self._held + chunk).split(b"\n")
        for message in filter(None, map(event_stream.parse_line, lines)):
            if self._open:
                self._on_message(self, message)
        if self._open and (not chunk or len(self._held) > _LONGEST_MESSAGE):
            self.close()
            self._on_message(self, None)
