"""Keeps TensorFlow's server and PyTorch's store off the network, even where no guard runs.

Each listens on every interface whatever address it is given. Linux lets us tie its socket to the
loopback device afterwards, and hang up on anyone who got in first.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import stat
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from .. import open_ports
from ..channel import is_listening
from ..job import Job

_POLL_SECONDS = 0.02


def confine_when_listening(job: Job, port: int) -> None:
    """Start a thread that ties the port to loopback once this process listens on it."""
    threading.Thread(
        target=_wait_and_confine, args=(job, port), name="loopback", daemon=True
    ).start()


def _wait_and_confine(job: Job, port: int) -> None:
    while not is_listening("127.0.0.1", port):
        time.sleep(_POLL_SECONDS)
    try:
        _confine(port)
    except (OSError, AttributeError):
        if open_ports.OPEN_PORTS in job.launch.config.allow:  # or else the guard stands
            job.finding(
                "port-exposed",
                "The framework's server has no login, and on this system it cannot be kept to "
                "loopback: other machines can reach it while the job runs.",
                "Block incoming connections with a firewall.",
            )


def _confine(port: int) -> None:
    """Tie the listening socket to loopback, and hang up on other machines."""
    confined = False
    for own in _own_sockets(port):
        if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            confined = True
    if not confined:
        raise OSError("the listening socket was not found")
    for own in _own_sockets(port):
        with contextlib.suppress(OSError):  # the listener has no peer
            peer_host = own.getpeername()[0].removeprefix("::ffff:")
            if not ipaddress.ip_address(peer_host).is_loopback:
                own.shutdown(socket.SHUT_RDWR)


def _own_sockets(port: int) -> Iterator[socket.socket]:
    """Yield a duplicate of each socket that this process has on the port."""
    for entry in Path("/proc/self/fd").iterdir():
        try:
            if not stat.S_ISSOCK(os.fstat(int(entry.name)).st_mode):
                continue
            own = socket.socket(fileno=os.dup(int(entry.name)))
        except OSError:  # closed meanwhile
            continue
        with own:
            if own.family in (socket.AF_INET, socket.AF_INET6) and own.getsockname()[1] == port:
                yield own
