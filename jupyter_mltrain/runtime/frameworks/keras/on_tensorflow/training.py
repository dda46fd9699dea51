"""What the parts of data-parallel Keras share within one process."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from ....events import Split
from ....job import Job
from ....throughput import Throughput
from ...tensorflow import seeds
from ...tensorflow.collectives import Group
from ...tensorflow.gradients import Gradients, Recording
from . import statistics
from .sources import Source
from .split_calls import SplitCalls


class Training:
    """Holds the group of workers, the job's options, and the state of the current `fit`."""

    def __init__(self, job: Job, group: Group, gradients: Gradients, reads_its_rank: bool) -> None:
        self.job = job
        self.group = group
        self.syncs_batch_norm = job.launch.config.batch_norm == "sync"
        self.calls = SplitCalls(group, gradients, self.syncs_batch_norm)
        self.throughput = Throughput(job)
        is_own = job.launch.config.input == "own"
        self.default_sources = {
            kind: Source(kind == "train", is_own, is_own, may_be_sharded=reads_its_rank)
            for kind in ("train", "test")
        }
        self.sources = self.default_sources
        self._iterators: dict[str, Any] = {}
        gradients.on_weight_gradients = self._note_own_loop

    @contextlib.contextmanager
    def reading(self, **sources: Source) -> Iterator[None]:
        """Enter a context in which steps of these kinds read from these sources."""
        before = self.sources
        self.sources = self.default_sources | sources
        try:
            yield
        finally:
            self.sources = before
            for kind in sources:
                self.hold(kind, None)

    def hold(self, kind: str, iterator: Any) -> None:
        """Keep an iterator until the next of its kind, and end the last one in another thread.

        On one core, ending an iterator waits for its tuning thread, for up to a whole epoch.
        """
        last = [self._iterators.pop(kind, None)]
        self._iterators[kind] = iterator
        if last[0] is not None:
            threading.Thread(target=last.clear, daemon=True).start()

    def report_way(self, way: Split, reason: str, *layers: Any) -> None:
        """Say how the training of these layers is split."""
        normalizes = any(map(statistics.moving_statistics, layers))
        self.throughput.set_split(
            way, reason, syncs_batch_norm=normalizes and self.syncs_batch_norm
        )

    def report_other_noise(self, model: Any) -> None:
        """Say so if a seeded model will not draw the numbers that it would under XLA."""
        draws = len(model.variables) > len(model.weights)  # the others are the states of seeds
        if model.jit_compile and draws and seeds.capture() and self.group.is_chief:
            self.job.finding(
                "other-random-numbers",
                "Several workers train without XLA, so layers such as dropout draw other numbers "
                "than they would in one process with the same seed.",
                "That does not harm the training. To get the same numbers, compile with "
                "`jit_compile=False`.",
            )

    def _note_own_loop(self, recording: Recording) -> None:
        """Take note of a gradient of weights, which outside a Keras step is a loop's own."""
        is_new = self.calls.note_trained(recording.layers)
        if self.calls.is_in_step:
            return
        if recording.is_split:
            self.report_way(Split.CALL, "the code has its own training loop", *recording.layers)
        elif not (is_new and tf.executing_eagerly()):  # a first step shows which calls train
            reason = self.calls.last_refusal or "the loop calls no model with `training=True`"
            self.report_way(Split.NONE, reason)
