"""Gives the chief a limited time to store what it has, before its job fails or is stopped."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from .. import checkpoints, events, interruption
from ..events import Event, Failure, Status
from ..launch import Launch
from .child import Child

_SECONDS_IN_A_POD = 22.0  # of the 30 that it has to leave in; the rest is for sending
_CATCH_UP_SECONDS = 3.0  # for the chief to reach the line at which another worker has raised
_ANSWER_SECONDS = 5.0  # a call to C that keeps the interpreter's lock may never let it answer


class PartialOutputs:
    """Asks the chief's process to store its checkpoint and its variables, and follows it."""

    def __init__(self, launch: Launch, *, is_step: bool = False) -> None:
        self._launch = launch
        self._is_part = is_step or launch.objective is not None
        self._chief: Child | None = None  # while it may yet store them
        self._pipe: tuple[int, ...] = ()
        self._has_raised = False
        self._has_answered = False
        self._waiting_since: float | None = None

    def open_requests(self) -> int:
        """Return the descriptor from which the chief of a new attempt reads our request."""
        for descriptor in self._pipe:
            os.close(descriptor)
        self._pipe = os.pipe()
        return self._pipe[0]

    def expect_from(self, chief: Child) -> None:
        """Name the process that has been given that descriptor."""
        self._chief = chief
        self._has_raised = False
        self._has_answered = False
        self._waiting_since = None

    def on_event(self, event: Event) -> None:
        """Note what the chief's process says."""
        if isinstance(event, events.StoringPartialOutputs):
            self._has_answered = True
        elif isinstance(event, events.CodeFinished) and event.failure:
            self._has_raised = True  # it stores them unasked, and then exits
        elif isinstance(event, (events.CodeFinished, events.PartialOutputsStored)):
            self._chief = None

    def on_success(self) -> None:
        """Remove what the outputs make needless. Only a whole job can be given more epochs."""
        results = Path(self._launch.results)
        if self._is_part:
            checkpoints.remove_all(results)
        else:
            checkpoints.remove_models(results)

    def are_awaited(self, failure: Failure, failed_at: float) -> bool:
        """Tell whether the job, which has failed at that time, is to wait a little longer."""
        if not self._is_chief_running():
            return False
        if not self._has_raised:
            if failure.code == "out-of-memory" and failure.replica == self._launch.replica:
                return False  # storing would take more
            if failure.traceback and time.time() < failed_at + _CATCH_UP_SECONDS:
                return True
        is_timeout = failure.code == "timeout"
        request = interruption.AFTER_EPOCH if is_timeout else interruption.AT_ONCE
        return self._wait(request, checkpoints.STORING_SECONDS)

    def are_awaited_before_leaving(self) -> bool:
        """Tell whether a replica that has been told to leave is to wait a little longer."""
        is_deleted = not Path(self._launch.results).exists()
        if not self._is_chief_running() or is_deleted or self._is_pruned():
            return False
        return self._wait(interruption.AFTER_EPOCH, seconds_to_leave(self._launch))

    def _is_chief_running(self) -> bool:
        return self._chief is not None and self._chief.exit_status is None

    def _is_pruned(self) -> bool:
        """Tell whether this is a local trial that its search has no more use for."""
        with contextlib.suppress(OSError):
            return Path(self._launch.results, "stop").read_text() == Status.PRUNED.value
        return False

    def _wait(self, request: bytes, seconds: float) -> bool:
        """Make the request unless it has been made, and tell whether there is time left."""
        if self._waiting_since is None:
            self._waiting_since = time.monotonic()
            os.write(self._pipe[1], request)
            if not self._launch.host:
                with contextlib.suppress(OSError):
                    Path(self._launch.scratch, checkpoints.STORING_MARKER).touch()
        is_storing = self._has_answered or self._has_raised
        waited = time.monotonic() - self._waiting_since
        return waited < (seconds if is_storing else _ANSWER_SECONDS)


def seconds_to_leave(launch: Launch) -> float:
    """Return how long a replica that has been told to leave waits for the chief at most."""
    return _SECONDS_IN_A_POD if launch.host else checkpoints.STORING_SECONDS
