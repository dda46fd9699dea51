"""A loop that waits on several descriptors, and a channel that sends events over a socket."""

from __future__ import annotations

import contextlib
import selectors
import socket
from collections.abc import Callable
from typing import Any

from . import events
from .events import Event

_READ_BYTES = 1 << 16
_LONGEST_MESSAGE = 1 << 20
# A machine that dies closes nothing. These notice it within a minute, the last one even while
# a message to it is unanswered, when no keep-alive is sent.
_KEEP_ALIVE = {
    "TCP_KEEPIDLE": 20,
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 4,
    "TCP_USER_TIMEOUT": 60_000,
}


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket. With no host, it listens on every address of either family."""
    if host or not socket.has_dualstack_ipv6():
        return socket.create_server((host, port))
    return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)


def is_listening(host: str, port: int) -> bool:
    """Tell whether something accepts connections at this address."""
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


class Loop:
    """Calls back when a file can be read. It uses no threads, because the supervisor forks."""

    def __init__(self) -> None:
        self._selector = selectors.PollSelector()

    def watch(self, file: Any, on_readable: Callable[[], Any]) -> None:
        self._selector.register(file, selectors.EVENT_READ, on_readable)

    def close(self, file: Any) -> None:
        """Stop watching a file, and close it."""
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(file)
        file.close()

    def close_all(self) -> None:
        for key in list(self._selector.get_map().values()):
            self.close(key.fileobj)

    def run_once(self, timeout: float) -> None:
        """Wait up to `timeout` seconds, and call back for each file that can be read."""
        for key, _ in self._selector.select(timeout):
            if self._selector.get_map().get(key.fd) is key:  # an earlier callback may close it
                key.data()


class Channel:
    """Calls `on_message` with each event that arrives, and with None once the peer has gone."""

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        on_message: Callable[[Channel, Event | None], None],
    ) -> None:
        self._loop = loop
        self._connection = connection
        self._on_message = on_message
        self._unfinished_line = b""
        self._is_open = True
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEP_ALIVE.items():
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        loop.watch(connection, self._read)

    def peer_host(self) -> str | None:
        """Return the address that the other side is seen at, unless it has gone."""
        try:
            return str(self._connection.getpeername()[0])
        except OSError:
            return None

    def send(self, event: Event) -> None:
        with contextlib.suppress(OSError):  # the next read reports the loss
            self._connection.sendall(events.json_line(event))

    def close(self) -> None:
        self._is_open = False
        self._loop.close(self._connection)

    def _read(self) -> None:
        """Pass on the events that have arrived, and close if the other side has gone."""
        try:
            chunk = self._connection.recv(_READ_BYTES)
        except OSError:
            chunk = b""
        *lines, self._unfinished_line = (self._unfinished_line + chunk).split(b"\n")
        for line in lines:
            # Anyone can connect to the port, so a malformed line is no bug of ours.
            event = events.parse_line(line)
            if event and self._is_open:
                self._on_message(self, event)
        is_too_long = len(self._unfinished_line) > _LONGEST_MESSAGE
        if self._is_open and (not chunk or is_too_long):
            self.close()
            self._on_message(self, None)
