"""Knocking at a job's ports as its user or as a stranger, and a proxy that leads nowhere."""

import contextlib
import os
import socket

import psutil
import pytest

NOBODY = 65534

# A server as a library in C would have it. It greets whoever it gets to see.
NATIVE_SERVER = """
import ctypes, os, socket
libc = ctypes.CDLL(None, use_errno=True)

def accept(listener):
    address, length = ctypes.create_string_buffer(128), ctypes.c_int(128)
    descriptor = libc.accept(listener.fileno(), address, ctypes.byref(length))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "accept")
    connection = socket.socket(fileno=descriptor)
    assert (length.value, int.from_bytes(address[2:4], "big")) == (16, connection.getpeername()[1])
    return connection

def greet(listener):
    with accept(listener) as connection:
        connection.sendall(b"welcome")
"""


def connect(port, user=None):
    """A connection to loopback, whose socket belongs to this user."""
    if user is not None and os.geteuid():
        pytest.skip("Only root can act as another user.")
    with contextlib.ExitStack() as stack:
        if user is not None:
            os.seteuid(user)
            stack.callback(os.seteuid, 0)
        connection = socket.socket()
    connection.settimeout(120)
    connection.connect(("127.0.0.1", port))
    return connection


def answer(port, user=None, request=b""):
    """What a port says first. It is empty if the port hangs up."""
    with connect(port, user) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(request)
        return connection.recv(100)
    return b""


def ports_of(run):
    """Every TCP port that the workers of a local run listen on."""
    workers = [psutil.Process(pid) for replica in run.replicas for pid in replica.pids]
    sockets = [each for worker in workers for each in worker.net_connections("tcp")]
    return sorted(each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN)


class DeadProxy:
    """An HTTP proxy that answers nothing, as a real one would for the addresses of a job."""

    def __init__(self, host="127.0.0.1"):
        self._listener = socket.create_server((host, 0))
        self._listener.setblocking(False)
        url = f"http://{host}:{self._listener.getsockname()[1]}"
        names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        self.variables = dict.fromkeys(names, url) | {"no_proxy": "example.test", "NO_PROXY": ""}

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        with self._listener:
            if kind is None:
                with pytest.raises(BlockingIOError):  # nobody has called
                    self._listener.accept()
