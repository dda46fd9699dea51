"""The keeper: a small pod with no GPU that holds a run's files, or gives access to a claim.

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
from pathlib import Path
from typing import IO, Any

from ..channel import listen
from . import layout, remote
from .object_store import FolderStore

_LAST_USE = layout.LOCAL / "keeper-last-used"
_SILENCE_SECONDS = 120


def root() -> Path:
    return layout.CLAIM if layout.CLAIM.is_dir() else layout.OWN_STORE


def main(idle_seconds: str, idle_seconds_once_over: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    setup = layout.Setup.read()
    if setup.keeper:
        listener = listen("", layout.FILE_SERVER_PORT)
        threading.Thread(target=_accept, args=(listener, setup.keeper_key), daemon=True).start()
    paths = layout.Paths(setup.run)
    # A replica that starts late must still learn that the job is over.
    marks = [paths.outcome, *(paths.has_come(replica.name) for replica in setup.replicas)]
    _LAST_USE.touch()
    while True:
        is_over = all((root() / mark).exists() for mark in marks)
        patience = float(idle_seconds_once_over if is_over else idle_seconds)
        if time.time() > _LAST_USE.stat().st_mtime + patience:
            return 0
        time.sleep(1)


def session() -> None:
    _serve(sys.stdin.buffer, sys.stdout.buffer)


def connect(host: str, key: str) -> IO[bytes]:
    """The replicas' side."""
    with socket.create_connection((host, layout.FILE_SERVER_PORT), 3) as connection:
        connection.settimeout(_SILENCE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(key.encode())
        stream: Any = connection.makefile("rwb")  # it keeps the connection open
    return stream  # type: ignore[no-any-return]


def _accept(listener: socket.socket, key: str) -> None:
    while True:
        threading.Thread(target=_admit, args=(listener.accept()[0], key), daemon=True).start()


def _admit(connection: socket.socket, key: str) -> None:
    connection.settimeout(_SILENCE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stream: Any = connection.makefile("rwb")
    with contextlib.suppress(OSError, ValueError), connection, stream:
        if hmac.compare_digest(stream.read(len(key)), key.encode()):
            _serve(stream, stream)


def _serve(reader: IO[bytes], writer: IO[bytes]) -> None:
    noted: Any = (_InUse(reader), _InUse(writer))
    remote.serve(FolderStore(root()), *noted)


class _InUse:
    """A stream that keeps the keeper from leaving while data moves."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        _LAST_USE.touch()
        return getattr(self._stream, name)
