"""One process that runs the user's code, as its supervisor sees it."""

from __future__ import annotations

import codecs
import contextlib
import ctypes
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import IO

from .. import event_stream
from ..channel import Loop

_PR_SET_PDEATHSIG = 1
# Text waits for its line to end, so that a secret is never masked in halves; but not for ever.
_HOLD_SECONDS, _HOLD_CHARACTERS = 0.3, 1 << 16
_DRAIN_READS = 64
_TIDY_SECONDS = 1.0


class _Pipe:
    def __init__(self, name: str, descriptor: int, token: str) -> None:
        os.set_blocking(descriptor, False)
        self.name = name
        self.file: IO[bytes] = os.fdopen(descriptor, "rb", buffering=0)
        self.splitter = event_stream.Splitter(token)
        self.decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.held, self.held_since = "", 0.0


class Child:
    def __init__(
        self,
        loop: Loop,
        token: str,
        main: Callable[[], None],
        on_text: Callable[[str, str], None],
        on_event: Callable[[event_stream.Event], None],
    ) -> None:
        """Fork, and call `main` there. `on_text` gets "stdout" or "stderr", and the text."""
        self._loop, self._on_text, self._on_event = loop, on_text, on_event
        self.exit_status: int | None = None
        (out_read, out_write), (err_read, err_write) = os.pipe(), os.pipe()
        self._pipes = [_Pipe("stdout", out_read, token), _Pipe("stderr", err_read, token)]
        for pipe in self._pipes:
            loop.watch(pipe.file, lambda pipe=pipe: self._read(pipe))  # type: ignore[misc]
        self.pid = os.fork()
        if self.pid == 0:
            _become_child(loop, out_write, err_write, main)
        os.close(out_write)
        os.close(err_write)

    def poll(self) -> None:
        if self.exit_status is None:
            self._reap(os.WNOHANG)
        for pipe in self._pipes:
            if time.monotonic() > pipe.held_since + _HOLD_SECONDS:
                self._release(pipe, len(pipe.held))

    def kill(self) -> None:
        """End it and whatever it started. Multi-worker TensorFlow swallows anything gentler."""
        if self.exit_status is None:
            os.kill(self.pid, signal.SIGKILL)
            self._reap(0)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            # Trackers of shared memory ignore this signal, tidy up, and then leave.
            os.killpg(self.pid, signal.SIGTERM)
            deadline = time.monotonic() + _TIDY_SECONDS
            while time.monotonic() < deadline:
                os.killpg(self.pid, 0)
                time.sleep(0.01)
            os.killpg(self.pid, signal.SIGKILL)
        for pipe in self._pipes:
            self._loop.close(pipe.file)

    def _reap(self, options: int) -> None:
        pid, status = os.waitpid(self.pid, options)
        if not pid:
            return
        self.exit_status = os.waitstatus_to_exitcode(status)
        for pipe in self._pipes:
            for _ in range(_DRAIN_READS):  # bounded, as a grandchild may go on writing
                if pipe.file.closed or not self._read(pipe):
                    break
            self._release(pipe, len(pipe.held))

    def _read(self, pipe: _Pipe) -> bool:
        chunk = pipe.file.read(1 << 16)
        if chunk == b"":
            self._loop.close(pipe.file)
        for item in pipe.splitter.feed(chunk or b""):
            if isinstance(item, bytes):
                pipe.held += pipe.decoder.decode(item)
                pipe.held_since = time.monotonic()
                whole = max(pipe.held.rfind("\n"), pipe.held.rfind("\r")) + 1
                self._release(pipe, whole if len(pipe.held) < _HOLD_CHARACTERS else len(pipe.held))
            else:
                self._release(pipe, len(pipe.held))
                self._on_event(item)
        return bool(chunk)

    def _release(self, pipe: _Pipe, length: int) -> None:
        text, pipe.held = pipe.held[:length], pipe.held[length:]
        if text:
            self._on_text(pipe.name, text)


def _become_child(loop: Loop, stdout: int, stderr: int, main: Callable[[], None]) -> None:
    status = 1
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        loop.close_all()
        for source, number, name in ((stdout, 1, "stdout"), (stderr, 2, "stderr")):
            os.dup2(source, number)
            os.close(source)
            stream = os.fdopen(
                number, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
            )
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)
        main()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
