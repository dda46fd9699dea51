"""Reports how the steps of a loop are split, and how long they take."""

from __future__ import annotations

import time

from ....events import Split
from ....job import Job
from ....throughput import Throughput
from .operations import Scope


class Steps:
    """Takes a step to last from one update of weights to the next."""

    def __init__(self, job: Job) -> None:
        self._throughput = Throughput(job, can_read_own_input=False)
        self._has_split = False
        self._why_whole = "the loop calls no `torch.nn.Module` with weights"
        self._began: float | None = None  # None in the first step, which readies many things
        self._exchange_seconds = 0.0  # of the group, when the step began
        self._input_seconds: float | None = None  # None until the step's first training call
        self._rows = 0

    def begin_training_call(self) -> None:
        if self._input_seconds is None:
            self._input_seconds = time.perf_counter() - (self._began or time.perf_counter())

    def note_whole(self, reason: str) -> None:
        self._why_whole = reason

    def note_split(self, scope: Scope) -> None:
        self._rows += scope.own_rows
        if not scope.own_rows:
            self.note_whole(
                "the batch has fewer than two rows for each worker, or no layer can be split"
            )
        elif not self._has_split:
            self._has_split = True
            syncs = scope.normalizes and scope.job.launch.config.batch_norm == "sync"
            self._throughput.set_split(Split.CALL, "", syncs_batch_norm=syncs)

    def end_evaluation(self, exchange_seconds: float) -> None:
        """Leave an evaluation between two steps out of the second."""
        if self._began and self._input_seconds is None:
            self._begin(exchange_seconds)

    def end_step(self, exchange_seconds: float) -> None:
        if self._began:
            if not self._has_split:
                self._throughput.set_split(Split.NONE, self._why_whole)
            self._throughput.add(
                self._rows,
                time.perf_counter() - self._began,
                self._input_seconds or 0.0,
                exchange_seconds - self._exchange_seconds,
                input_is_split=False,
            )
        self._begin(exchange_seconds)

    def flush(self) -> None:
        self._throughput.flush()

    def _begin(self, exchange_seconds: float) -> None:
        self._began = time.perf_counter()
        self._exchange_seconds = exchange_seconds
        self._input_seconds = None
        self._rows = 0
