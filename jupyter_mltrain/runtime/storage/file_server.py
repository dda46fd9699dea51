"""The file server: a small pod with no GPU that holds a run's files, or gives access to a claim.

Replicas reach it over the network with the run's key, and notebooks through `exec`.
"""

from __future__ import annotations

import contextlib
import hmac
import signal
import socket
import sys
import threading
import time
from typing import IO, Any, cast

from . import layout, remote
from .object_store import FolderStore

_LAST_USE = layout.LOCAL / "keeper-last-used"  # a file, as each `exec` is a process of its own
_CONNECT_SECONDS = 3
_SILENCE_SECONDS = 120
# A node that dies closes nothing. These notice it in 30 s, before its pods have been replaced.
_DEAD_PEER_OPTIONS = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_USER_TIMEOUT": 30_000}


def main(idle_seconds: str, idle_seconds_once_over: str) -> int:
    """Run the program `keeper`, which serves the replicas until it has been idle for too long."""
    # These are slow to import, and `session` starts at each `exec` without them.
    from ..channel import listen
    from .setup import Setup

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    setup = Setup.read()
    if setup.file_server_host:
        listener = listen("", layout.FILE_SERVER_PORT)
        key = setup.file_server_key
        threading.Thread(target=_accept, args=(listener, key), daemon=True).start()

    paths = layout.Paths(setup.run)
    # A replica that starts late must still learn that the job is over.
    markers = [paths.outcome, *(paths.arrived_marker(replica.name) for replica in setup.replicas)]
    _LAST_USE.touch()
    while True:
        is_over = all((layout.store_root() / marker).exists() for marker in markers)
        idle_limit = float(idle_seconds_once_over if is_over else idle_seconds)
        if time.time() > _LAST_USE.stat().st_mtime + idle_limit:
            return 0
        time.sleep(1)


def serve_standard_streams() -> None:
    """Run the program `session`, which serves one client that has come through `exec`."""
    _serve(sys.stdin.buffer, sys.stdout.buffer)


def connect(host: str, key: str) -> IO[bytes]:
    """Return a replica's stream to the file server."""
    with socket.create_connection((host, layout.FILE_SERVER_PORT), _CONNECT_SECONDS) as connection:
        _configure(connection)
        connection.sendall(key.encode())
        return cast(IO[bytes], connection.makefile("rwb"))  # it keeps the connection open


def _configure(connection: socket.socket) -> None:
    connection.settimeout(_SILENCE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _DEAD_PEER_OPTIONS.items():
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def _accept(listener: socket.socket, key: str) -> None:
    while True:
        connection, _ = listener.accept()
        threading.Thread(target=_serve_connection, args=(connection, key), daemon=True).start()


def _serve_connection(connection: socket.socket, key: str) -> None:
    """Serve a client if it starts with the run's key."""
    _configure(connection)
    stream = cast(IO[bytes], connection.makefile("rwb"))
    with contextlib.suppress(OSError, ValueError), connection, stream:
        if hmac.compare_digest(stream.read(len(key)), key.encode()):
            _serve(stream, stream)


def _serve(reader: IO[bytes], writer: IO[bytes]) -> None:
    tracked_reader = cast(IO[bytes], _TrackedStream(reader))
    tracked_writer = cast(IO[bytes], _TrackedStream(writer))
    remote.serve(FolderStore(layout.store_root()), tracked_reader, tracked_writer)


class _TrackedStream:
    """A stream that notes each use, so that the file server does not leave while data moves."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        _LAST_USE.touch()
        return getattr(self._stream, name)
