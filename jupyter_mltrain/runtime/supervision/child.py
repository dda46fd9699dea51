"""One process that runs the user's code, as its supervisor sees it."""

from __future__ import annotations

import codecs
import contextlib
import ctypes
import functools
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import IO

from ..channel import Loop
from ..event_stream import Splitter
from ..events import Event
from .stack_probe import StackProbe

_PR_SET_PDEATHSIG = 1
# Text waits for its line to end, so that a secret is never masked in halves; but not for ever.
_HOLD_SECONDS = 0.3
_HOLD_CHARACTERS = 1 << 16
_READ_BYTES = 1 << 16
_DRAIN_READS = 64  # bounded, as a grandchild may go on writing
_CLEANUP_SECONDS = 1.0


class _Pipe:
    """The reading end of a child's "stdout" or "stderr"."""

    def __init__(self, name: str, descriptor: int, token: str) -> None:
        os.set_blocking(descriptor, False)
        self.name = name
        self.file: IO[bytes] = os.fdopen(descriptor, "rb", buffering=0)
        self.splitter = Splitter(token)
        self.decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.held = ""  # text that has not been passed on yet
        self.held_since = 0.0


class Child:
    """A forked process, whose output is passed on as text and events."""

    def __init__(
        self,
        loop: Loop,
        token: str,
        main: Callable[[], None],
        on_text: Callable[[str, str], None],
        on_event: Callable[[Event], None],
    ) -> None:
        """Fork, and call `main` there. `on_text` gets "stdout" or "stderr", and the text."""
        self._loop = loop
        self._on_text = on_text
        self._on_event = on_event
        self.exit_status: int | None = None
        out_read, out_write = os.pipe()
        err_read, err_write = os.pipe()
        self._pipes = [_Pipe("stdout", out_read, token), _Pipe("stderr", err_read, token)]
        for pipe in self._pipes:
            loop.watch(pipe.file, functools.partial(self._read, pipe))
        self.stack_probe = StackProbe()
        self.pid = os.fork()
        if self.pid == 0:
            _become_child(loop, out_write, err_write, self.stack_probe, main)
        self.stack_probe.start_in_supervisor(self.pid)
        os.close(out_write)
        os.close(err_write)

    def poll(self) -> None:
        """Set `exit_status` if the process has ended, and pass on text that has waited too long."""
        if self.exit_status is None:
            self._reap(os.WNOHANG)
        for pipe in self._pipes:
            if time.monotonic() > pipe.held_since + _HOLD_SECONDS:
                self._flush(pipe)

    def kill(self) -> None:
        """End it and whatever it started. Multi-worker TensorFlow swallows anything gentler."""
        if self.exit_status is None:
            os.kill(self.pid, signal.SIGKILL)
            self._reap(0)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            # Trackers of shared memory ignore this signal, clean up, and then leave.
            os.killpg(self.pid, signal.SIGTERM)
            deadline = time.monotonic() + _CLEANUP_SECONDS
            while time.monotonic() < deadline:
                os.killpg(self.pid, 0)  # raises once the group is empty
                time.sleep(0.01)
            os.killpg(self.pid, signal.SIGKILL)
        for pipe in self._pipes:
            self._loop.close(pipe.file)
        self.stack_probe.close()

    def _reap(self, options: int) -> None:
        """If the process has ended, take its exit status and the rest of its output."""
        pid, status = os.waitpid(self.pid, options)
        if not pid:
            return
        self.exit_status = os.waitstatus_to_exitcode(status)
        for pipe in self._pipes:
            for _ in range(_DRAIN_READS):
                if pipe.file.closed or not self._read(pipe):
                    break
            self._flush(pipe)

    def _read(self, pipe: _Pipe) -> bool:
        """Pass on what a pipe has, and return whether it had anything."""
        chunk = pipe.file.read(_READ_BYTES)  # None if it is empty for now
        if chunk == b"":
            self._loop.close(pipe.file)
        for item in pipe.splitter.feed(chunk or b""):
            if isinstance(item, bytes):
                self._add_text(pipe, item)
            else:
                self._flush(pipe)
                self._on_event(item)
        return bool(chunk)

    def _add_text(self, pipe: _Pipe, data: bytes) -> None:
        """Pass on the whole lines, and hold the rest."""
        pipe.held += pipe.decoder.decode(data)
        pipe.held_since = time.monotonic()
        if len(pipe.held) >= _HOLD_CHARACTERS:
            self._flush(pipe)
        else:
            last_break = max(pipe.held.rfind("\n"), pipe.held.rfind("\r"))
            self._pass_on(pipe, last_break + 1)

    def _flush(self, pipe: _Pipe) -> None:
        self._pass_on(pipe, len(pipe.held))

    def _pass_on(self, pipe: _Pipe, length: int) -> None:
        text = pipe.held[:length]
        pipe.held = pipe.held[length:]
        if text:
            self._on_text(pipe.name, text)


def _become_child(
    loop: Loop, stdout: int, stderr: int, stack_probe: StackProbe, main: Callable[[], None]
) -> None:
    """Run `main` in a process group of its own that dies with the supervisor, and then exit."""
    status = 1
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        loop.close_all()
        _redirect("stdout", 1, stdout)
        _redirect("stderr", 2, stderr)
        stack_probe.start_in_worker()
        main()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _redirect(name: str, descriptor: int, pipe: int) -> None:
    """Send a standard stream into a pipe, for Python and for libraries in C."""
    os.dup2(pipe, descriptor)
    os.close(pipe)
    stream = os.fdopen(
        descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
    )
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)
