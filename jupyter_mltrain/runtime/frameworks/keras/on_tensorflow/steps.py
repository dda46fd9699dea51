"""The function that Keras calls for each batch, which has the workers share the step."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from ....events import Split
from ...tensorflow import rows
from ...tensorflow.collectives import Point
from . import checks, shapes, split_batch
from .batches import Batch, Reader
from .checks import Evidence
from .executors import Executor
from .training import Training


@dataclass(frozen=True)
class _Clocks:
    """Holds the running totals from which the times of a step are worked out."""

    seconds: float
    input_seconds: float
    exchange_seconds: float
    preparations: int  # checks and traces, whose time is not that of a step


class SharedStep:
    """Stands in for a model's `train_function` or `test_function`.

    It chooses the way of splitting on its first batch.
    """

    def __init__(
        self, training: Training, model: Any, kind: str, when_alone: Callable[[Any], Any]
    ) -> None:
        self._training = training
        self._model = model
        self._kind = kind
        self._when_alone = when_alone
        self._step_name = f"{kind}_step"
        self._step = getattr(model, self._step_name)
        self._readers: weakref.WeakKeyDictionary[Any, Reader] = weakref.WeakKeyDictionary()
        self._example: Any = None
        self._keras_hides_row_count = shapes.keras_hides_row_count(model)
        self._hides_row_count = False
        self._preparations = 0
        self._reported_for: Reader | None = None
        self._start_afresh()

    def __call__(self, iterator: Iterator[Any]) -> Any:
        if self._training.group.alone:
            return self._when_alone(iterator)
        reader = self._readers.get(iterator) or self._new_reader(iterator)
        logs = []
        for _ in range(self._model.steps_per_execution):
            before = self._clocks(reader)
            batch = reader.read(iterator)
            if batch is None:
                break
            logs = [self._run(batch, reader)]
            if self._kind == "train":
                self._report(batch, reader, before)
        if not logs:
            raise StopIteration
        return logs[0]

    def _start_afresh(self) -> None:
        self._evidence: Evidence | None = None
        self._has_split_calls = False
        launch = self._training.job.launch
        has_one_core = launch.threads == 1 and not launch.gpus
        self._executor = Executor(has_one_core and self._training.group.shares_memory)
        self._on_own_rows = self._compiled(self._run_on_own_rows)
        self._on_whole_batch = self._compiled(self._run_on_whole_batch)

    def _new_reader(self, iterator: Iterator[Any]) -> Reader:
        training = self._training
        # Checks and traces exchange, so all workers repeat them if one has compiled the model anew.
        if training.group.barrier(Point.INPUT, self._evidence is None).any():
            self._start_afresh()
        reader = Reader(training.job, training.group, training.sources[self._kind])
        self._readers[iterator] = reader
        self._hides_row_count = self._keras_hides_row_count and shapes.has_open_row_count(iterator)
        if reader.source.is_in_memory:  # any other may hold files that the next one needs
            training.hold(self._kind, iterator)
        return reader

    def _clocks(self, reader: Reader) -> _Clocks:
        exchange_seconds = self._training.group.seconds
        return _Clocks(time.perf_counter(), reader.seconds, exchange_seconds, self._preparations)

    def _compiled(self, function: Callable[..., Any]) -> Any:
        """Trace a function as Keras does, but without XLA, which cannot exchange."""
        if self._model.run_eagerly:
            return function
        converted = tf.autograph.experimental.do_not_convert(function)
        return tf.function(converted, reduce_retracing=True, jit_compile=False)

    def _run(self, batch: Batch, reader: Reader) -> Any:
        group = self._training.group
        if self._evidence is None:
            self._preparations += 1
            whole = batch.whole(group)
            evidence = split_batch.check(self._model, self._step_name, whole, self._training.calls)
            self._evidence = checks.agreed(group, evidence)
            if self._kind == "train":
                self._training.report_other_noise(self._model)
        if self._evidence.refusal or not (batch.counts or split_batch.has_rows_only(batch.data)):
            self._example = batch.whole(group)
            try:
                return self._on_whole_batch(self._example)
            finally:
                self._example = None
        reader.trusts_inputs = reader.source.has_same_rows
        data, counts = batch.data, batch.counts
        if counts and not all(counts):  # a worker without rows has to borrow one
            data, counts = batch.whole(group), None
        counts = tf.constant(counts) if counts else None
        own_description = reader.description_as_floats()
        logs, descriptions = self._executor.run(self._on_own_rows, data, counts, own_description)
        reader.receive_floats(descriptions)
        return logs

    def _begin_step(self, data: Any) -> Any:
        """Note a trace, and return the batch as the step is to see it."""
        if tf.inside_function():
            self._preparations += 1
        return shapes.without_row_count(data) if self._hides_row_count else data

    def _run_on_own_rows(self, data: Any, counts: Any, descriptions: Any) -> Any:
        """Run the step on this worker's rows. Without `counts`, `data` is the whole batch."""
        assert self._evidence
        training = self._training
        data = self._begin_step(data)
        if counts is None:
            first = next(each for each in keras.tree.flatten(data) if each is not None)
            part = rows.WorkerRows(
                training.group, rows.even_counts(rows.count_of(first), training.group.size)
            )
            data = keras.tree.map_structure(lambda t: None if t is None else part.take(t), data)
        else:
            part = rows.WorkerRows(training.group, tf.unstack(counts))
        part.shared_noise = self._evidence.shared_noise
        model = self._model
        averaged = split_batch.averaged_variables(model, self._step_name, training.syncs_batch_norm)
        tables = self._evidence.tables_shared_by_rows(model)
        results = split_batch.run(model, self._step, data, part, descriptions, averaged, tables)
        self._executor.note_trace()
        return results

    def _run_on_whole_batch(self, data: Any) -> Any:
        data = self._begin_step(data)
        with self._training.calls.in_step(data, self._example) as step:
            logs = self._step(data)
        self._has_split_calls |= step.is_split
        return logs

    def _report(self, batch: Batch, reader: Reader, before: _Clocks) -> None:
        """Report the way that is taken, and the time of a step that has not traced or checked."""
        assert self._evidence
        training = self._training
        if not self._evidence.refusal:
            way, reason = Split.BATCH, ""
        elif self._has_split_calls:
            way, reason = Split.CALL, self._evidence.refusal
        else:
            way, reason = Split.NONE, training.calls.last_refusal or self._evidence.refusal
        if self._reported_for is not reader:
            self._reported_for = reader
            training.report_way(way, reason, self._model)
        now = self._clocks(reader)
        if now.preparations == before.preparations:
            training.throughput.add(
                batch.own_count(training.group),
                now.seconds - before.seconds,
                now.input_seconds - before.input_seconds,
                now.exchange_seconds - before.exchange_seconds,
                input_is_split=batch.counts is not None,
            )
