"""Runs a command in a pod, with its standard input and output as one stream."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any, cast

from ....runtime.storage.object_store import CHUNK_BYTES
from .connection import Cluster
from .resources import PODS

_SILENCE_SECONDS = 60
# Each message of the websocket starts with the number of its channel.
_STDIN = b"\0"
_STDOUT = b"\1"


def open_exec(cluster: Cluster, pod: str, container: str, command: list[str]) -> IO[bytes]:
    """Start a command in a container, and return the stream to and from it."""
    query = [("command", word) for word in command]
    query += [("container", container), ("stdin", "true"), ("stdout", "true")]
    raw: Any = _ExecStream(cluster.websocket(cluster.path(PODS, pod, "exec"), query))
    return cast(IO[bytes], io.BufferedRWPair(raw, raw, CHUNK_BYTES))


class _ExecStream(io.RawIOBase):
    """The unbuffered standard input and output of a command."""

    def __init__(self, websocket: Any) -> None:
        websocket.settimeout(_SILENCE_SECONDS)
        self._websocket = websocket
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unread:
            with _as_connection_error():
                message = self._websocket.recv()
            if not message:
                return 0
            if message[:1] == _STDOUT:
                self._unread = memoryview(message)[1:]
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size

    def write(self, data: Any) -> int:
        with _as_connection_error():
            self._websocket.send_binary(_STDIN + data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._websocket.close(timeout=0)


@contextlib.contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ConnectionError(f"the connection broke ({type(error).__name__})") from None
