"""Imports the framework once and forks a replica for each request. It never runs an operation."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import threadpoolctl

from ...config.settings import VARIABLE_PREFIX
from ...runtime import cgroup, events, frameworks
from ...runtime.execution import worker
from ...runtime.launch import Launch
from ...runtime.masking import Masker
from ...runtime.reads import report
from ...runtime.scorer import Scorer
from ...runtime.supervision.supervisor import supervise
from .warm import WITH_SHELL

_LONGEST_REQUEST = 1 << 16
_POLL_SECONDS = 0.5


def serve(descriptor: str, path: str, inode: str, idle_seconds: str, content: str) -> None:
    """Fork replicas until the server is idle, its socket is removed, or a module has changed."""
    listener = socket.socket(fileno=int(descriptor))

    def has_socket_file() -> bool:
        try:
            return Path(path).stat().st_ino == int(inode)
        except OSError:
            return False

    try:
        _load(content)
        loaded = _modification_times(_module_files())
        gc.freeze()  # collecting in a fork would touch, and so copy, every page
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        last_used = time.monotonic()
        checked_group = None
        while True:
            readable, _, _ = select.select([listener], [], [], _POLL_SECONDS)
            if readable:
                request, outputs = _receive(listener)
                # A module may have been edited in place. That is checked once for a run and all
                # its replicas, trials or steps.
                is_checked = bool(outputs) and request["group"] == checked_group
                if not is_checked and _modification_times(list(loaded)) != loaded:
                    return
                for output in outputs:
                    checked_group = request["group"]
                    _fork(listener, request, output)
                last_used = time.monotonic()
            elif not has_socket_file() or time.monotonic() > last_used + float(idle_seconds):
                return
    finally:
        # Requests that go unanswered release their output, and the recorder starts them afresh.
        if has_socket_file():
            Path(path).unlink()
        os._exit(0)


def _module_files() -> list[str]:
    """Return the files of the modules that have been imported."""
    modules = list(sys.modules.values())
    # Reading an attribute could make a lazy module load.
    files = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
    return [file for file in files if isinstance(file, str)]


def _modification_times(files: list[str]) -> dict[str, int]:
    times = {}
    for file in files:
        with contextlib.suppress(OSError):
            times[file] = os.stat(file).st_mtime_ns  # noqa: PTH116 (thousands, on the fast path)
    return times


def _load(content: str) -> None:
    """Import the framework of that name, or start only IPython's shell."""
    "".encode("idna")  # the first connection would import it
    if content == WITH_SHELL:
        worker.start_shell_early()
        return
    framework = frameworks.named(content)
    if not framework.is_plain_python:
        frameworks.preload(framework)
        worker.import_shell()


def _receive(listener: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Return the next request and its output. A connection that only wakes us has neither."""
    with listener.accept()[0] as connection:
        request, descriptors, _, _ = socket.recv_fds(connection, _LONGEST_REQUEST, 1)
    return json.loads(request or "{}"), descriptors


def _fork(listener: socket.socket, request: dict[str, Any], output: int) -> None:
    """Fork the replica that a request asks for."""
    _preload(request["preload"])
    with contextlib.suppress(OSError):  # the run has ended already
        _fill_caches(Launch.read(Path(request["launch"])))
    if os.fork() == 0:
        listener.close()
        _become_replica(request, output)
    os.close(output)


def _fill_caches(launch: Launch) -> None:
    """Fill the caches here once. In each fork, that would take milliseconds."""
    _thread_pools()
    events.prepare_readers()
    cgroup.oom_kills()
    report.fill_caches(launch)
    Masker.of(os.environ)
    if launch.objective:
        Scorer(launch.objective, print)


def _preload(modules: list[str]) -> None:
    for name in set(modules) - sys.modules.keys():
        with contextlib.suppress(Exception):  # the code will meet it again
            importlib.import_module(name)
            _thread_pools.cache_clear()
            gc.freeze()


@functools.cache
def _thread_pools() -> Any:
    """Return the libraries' thread pools, which were sized before any replica had its share."""
    return threadpoolctl.ThreadpoolController()


def _become_replica(request: dict[str, Any], output: int) -> None:
    """Run a replica's supervisor in this forked process, and then exit."""
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        for name in [name for name in os.environ if name.startswith(VARIABLE_PREFIX)]:
            del os.environ[name]
        os.environ.update(request["env"])
        if "OMP_NUM_THREADS" not in os.environ:
            _thread_pools().limit(limits=Launch.read(Path(request["launch"])).threads)
        supervise(request["launch"])
    except BaseException:
        traceback.print_exc()
    finally:
        os.closerange(1, 3)  # that tells the recorder, before the memory is given back
        os._exit(0)
