"""What the parts of data-parallel Keras share within one process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from ....events import Split
from ....job import Job
from ....throughput import Throughput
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

    def report_way(self, way: Split, reason: str, *layers: Any) -> None:
        """Say how the training of these layers is split."""
        normalizes = any(map(statistics.moving_statistics, layers))
        self.throughput.set_split(
            way, reason, syncs_batch_norm=normalizes and self.syncs_batch_norm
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
