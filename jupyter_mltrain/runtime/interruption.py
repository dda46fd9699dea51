"""Halts the chief's code where it is, so that its variables can be stored before the job ends.

Nothing is raised: an `except` or a `finally` of the code would run on with a half-trained model.
"""

from __future__ import annotations

import _thread
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType

from .events import Event, PartialOutputsStored, StoringPartialOutputs

# What the supervisor writes to ask for it.
AT_ONCE = b"n"
AFTER_EPOCH = b"e"  # the other workers still train, so a short epoch can be finished
LONGEST_GRACE_SECONDS = 10.0

_SIGNAL = signal.SIGUSR2
_SIGNAL_SECONDS = 1.0


class Interruption:
    """Waits for the supervisor's request, and carries it out in the safest way that works.

    A `fit` is given time to call `comply` between two batches. Other code is halted by a signal,
    between two of Python's instructions. If it is in a long call to C, a thread does the storing.
    """

    def __init__(self) -> None:
        self.is_requested = False
        self.grace_seconds = 0.0  # how long the code that runs now may need to call `comply`
        self._store: Callable[[FrameType | None], None] = lambda frame: None
        self._emit: Callable[[Event], None] = lambda event: None
        self._main_thread = threading.get_ident()
        self._lock = threading.RLock()  # its holder halts every other thread that complies
        self._is_settled = False

    def listen(
        self,
        requests: int,
        store: Callable[[FrameType | None], None],
        emit: Callable[[Event], None],
    ) -> None:
        """Watch a descriptor. `store` is given the innermost frame of the main thread."""
        self._store = store
        self._emit = emit
        signal.signal(_SIGNAL, self._on_signal)
        # Not a `Thread`, which code that joins all of `threading.enumerate()` would wait for.
        _thread.start_new_thread(self._watch, (requests,))

    def comply(self) -> None:
        """Store the variables, and wait to be killed. It returns only after `cancel`."""
        with self._lock:
            if self._is_settled:
                return
            self._is_settled = True
            try:
                self._store(sys._current_frames().get(self._main_thread))
            except BaseException:
                traceback.print_exc()
            self._emit(PartialOutputsStored())
            threading.Event().wait()

    def cancel(self) -> None:
        """Note that the code has ended, and that the worker stores its variables anyway."""
        with self._lock:
            self._is_settled = True

    def _on_signal(self, *_: object) -> None:
        if self.is_requested:
            self.comply()

    def _watch(self, requests: int) -> None:
        try:
            request = os.read(requests, 1)
        except OSError:  # the code has closed descriptors that it did not open
            return
        if not request:
            return
        self.is_requested = True
        self._emit(StoringPartialOutputs())
        pause = threading.Event().wait
        if request == AFTER_EPOCH:
            pause(self.grace_seconds)
        # The code may have a handler of its own, which must not be set off.
        if not self._is_settled and signal.getsignal(_SIGNAL) == self._on_signal:
            signal.pthread_kill(self._main_thread, _SIGNAL)
            pause(_SIGNAL_SECONDS)
        self.comply()
