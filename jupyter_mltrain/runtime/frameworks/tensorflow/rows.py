"""One worker's rows of a batch, and the context in which code computes on them alone."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from . import noise
from .collectives import Group

_thread = threading.local()


def current() -> Rows | None:
    """Return the rows that the code is computing on, or None if it has the whole batch."""
    rows, graph = getattr(_thread, "entered", (None, None))
    return rows if rows and graph is _function_graph() else None


def is_splitting() -> bool:
    """Tell whether this thread is inside any computation on a part of a batch."""
    return hasattr(_thread, "entered")


def default_graph() -> Any:
    """Return the graph that is being traced, or None if operations run at once."""
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def _function_graph() -> Any:
    """Return the function's graph that is being traced, even inside a loop or a condition."""
    graph = default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph


def count_of(tensor: Any) -> Any:
    """Return the number of rows, as a Python number if it is known before the graph runs."""
    if tensor.shape[0] is not None:
        return tensor.shape[0]
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.nrows(tf.int32)
    return tf.shape(tensor)[0]


def even_counts(count: Any, size: int) -> list[Any]:
    """Return how many of a batch's rows each rank gets."""
    return [count * (rank + 1) // size - count * rank // size for rank in range(size)]


class Rows:
    """Stands for one part of a batch. The counts are Python numbers, or tensors in a graph.

    The few operations that need the other rows ask for them through the methods of this class.
    """

    def __init__(self, counts: Sequence[Any], rank: int) -> None:
        self.counts = counts
        self.count = sum(counts)  # in the whole batch
        self.start = sum(counts[:rank])
        self.own = counts[rank]
        # A worker left without rows borrows one, which counts for nothing: empty tensors give NaN.
        self.length = tf.maximum(self.own, 1) if tf.is_tensor(self.own) else max(self.own, 1)
        self.shared_noise: set[tuple[int, ...]] = set()  # the shapes that are not drawn by row
        self.is_in_layer = False

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Enter the context in which the code computes on these rows.

        A `tf.function` is inlined there. It would keep its trace, and use it for whole batches.
        """
        was_inlining = tf.config.functions_run_eagerly()
        _thread.entered = (self, _function_graph())
        tf.config.run_functions_eagerly(True)
        try:
            yield
        finally:
            tf.config.run_functions_eagerly(was_inlining)
            del _thread.entered

    def share(self, dtype: Any) -> Any:
        """Return the fraction of the batch that these rows are."""
        return tf.cast(tf.cast(self.own, tf.float64) / tf.cast(self.count, tf.float64), dtype)

    def take(self, whole: Any) -> Any:
        """Return these rows of a dense, ragged or sparse tensor."""
        if not isinstance(whole, tf.SparseTensor):
            return whole[self.start : self.start + self.length]
        others = whole.dense_shape[1:]
        begin = tf.concat([[tf.cast(self.start, tf.int64)], tf.zeros_like(others)], 0)
        size = tf.concat([[tf.cast(self.length, tf.int64)], others], 0)
        taken = tf.sparse.slice(whole, begin, size)
        taken.set_shape([None, *whole.shape[1:]])
        return taken

    def statistic(self, own: Any, combine: Callable[[Group], Any]) -> Any:
        """Return a statistic of the whole batch. `own` is that of these rows alone."""
        return own

    def draw(self, draw: noise.Draw) -> Any:
        """Return these rows of the random numbers that one process would draw."""
        return draw.as_asked()

    def call(self, layer: Any, call: Callable[[], Any]) -> Any:
        """Return the result of a layer's call."""
        before = self.is_in_layer
        self.is_in_layer = True
        try:
            return call()
        finally:
            self.is_in_layer = before

    def note_loss_values(self, values: Any, reduction: str | None) -> None:
        """Take note of what a compiled loss has computed, before it is reduced."""

    def added_loss(self, loss: Any) -> Any:
        """Return what a layer adds to the loss, given what it computed from these rows."""
        return loss


class WorkerRows(Rows):
    """Stands for this worker's rows of a batch, of which the other workers have the rest."""

    def __init__(self, group: Group, counts: Sequence[Any]) -> None:
        super().__init__(counts, group.rank)
        self.group = group

    def statistic(self, own: Any, combine: Callable[[Group], Any]) -> Any:
        return combine(self.group)

    def draw(self, draw: noise.Draw) -> Any:
        if draw.static_shape in self.shared_noise:
            return draw.as_asked()
        return draw.of_rows(self.start, self.length, self.count)
