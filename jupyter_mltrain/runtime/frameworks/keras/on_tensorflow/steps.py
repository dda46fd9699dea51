"""Makes Keras's train and test steps act on the global batch, each process on its own rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from .....errors import Error
from ...patching import replaces
from ...tensorflow.collectives import Group, Point, diverged

_NOT_IN_STEP = "mltrain: a worker is elsewhere"
_OTHER_BATCH = "mltrain: the batches differ"


def install(group: Group) -> None:
    """Wrap the methods with which Keras builds its train and test functions."""
    for kind in ("train", "test"):
        make = functools.partial(_make_function, group, kind)
        replaces(keras.Model, f"make_{kind}_function")(make)


@contextlib.contextmanager
def explain_errors() -> Iterator[None]:
    """Turn the checks that fail inside a step into errors that a user can act on."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if _NOT_IN_STEP in error.message:
            raise diverged("one started a batch that another did not") from None
        if _OTHER_BATCH in error.message:
            raise Error(
                "batches-differ",
                "The workers read different batches.",
                "Give every worker the same data in the same order: do not shard it yourself, "
                "seed any generator of your own, as in `np.random.default_rng(0)`, and give a "
                "`PyDataset` that draws random rows `workers=1`.",
            ) from None
        raise


def _make_function(group: Group, kind: str, original: Any, model: Any, force: bool = False) -> Any:
    """Have Keras build its function around a sharded step, unless this worker is alone."""
    current = getattr(model, f"{kind}_function")
    sharded = not group.alone
    if current is not None and getattr(current, "sharded", False) == sharded and not force:
        return current
    if not sharded:
        return original(model, force=True)
    name = f"{kind}_step"
    jit_compile = model.jit_compile
    own_step = vars(model).get(name)
    vars(model)[name] = _shard_step(group, model, getattr(model, name))
    model.jit_compile = False  # XLA has no collectives over gRPC
    try:
        original(model, force=True)
    finally:
        model.jit_compile = jit_compile
        del vars(model)[name]
        if own_step:
            vars(model)[name] = own_step
    function = getattr(model, f"{kind}_function")
    function.sharded = True
    return function


def _shard_step(group: Group, model: Any, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap a step so that it runs on this worker's rows, and reports on the whole batch."""

    def sharded_step(data: Any) -> dict[str, Any]:
        rows = _row_count(data)
        _check_same_batch(group, rows, data)
        shard, share = _own_rows(group, rows, data)
        before = {id(variable): tf.identity(variable) for variable in model.metrics_variables}
        graph = tf.compat.v1.get_default_graph()
        if tf.inside_function() and graph.seed is not None:
            graph.seed += group.rank  # noise drawn in the step must differ between workers
        with group.step(share):
            logs = dict(step(shard) or {})
        return _merge_metrics(group, model, logs, before, share)

    return sharded_step


def _row_count(data: Any) -> Any:
    first = next(part for part in tf.nest.flatten(data) if part is not None)
    if isinstance(first, tf.RaggedTensor):
        return first.nrows(tf.int32)
    return tf.shape(first)[0]


def _check_same_batch(group: Group, rows: Any, data: Any) -> None:
    """Assert that all workers are in a step, with the same labels and number of rows.

    Their inputs may differ, through random augmentation.
    """
    labels = tf.nest.flatten(data[1]) if isinstance(data, tuple) and len(data) > 1 else []
    digest = tf.zeros([], tf.int64)
    for label in labels:
        if isinstance(label, tf.Tensor):
            digest ^= tf.bitcast(tf.fingerprint(label[None])[0], tf.int64)
    table = group.exchange_points(Point.STEP, rows, digest)
    in_step = tf.reduce_all(table[:, 0] == int(Point.STEP))
    tf.Assert(in_step, [_NOT_IN_STEP])
    tf.Assert(tf.reduce_all(table == table[0]) | ~in_step, [_OTHER_BATCH])


def _own_rows(group: Group, rows: Any, data: Any) -> tuple[Any, Any]:
    """Return this worker's rows of the batch, and its share."""
    start = rows * group.rank // group.size
    stop = rows * (group.rank + 1) // group.size
    share = (stop - start) / rows
    # A worker left without rows borrows one, at share 0: empty tensors breed NaNs.
    stop = tf.maximum(stop, start + 1)

    def take(part: Any) -> Any:
        if part is None:
            return None
        if not isinstance(part, tf.SparseTensor):
            return part[start:stop]
        others = part.dense_shape[1:]
        begin = tf.concat([[tf.cast(start, tf.int64)], tf.zeros_like(others)], 0)
        size = tf.concat([[tf.cast(stop - start, tf.int64)], others], 0)
        taken = tf.sparse.slice(part, begin, size)
        taken.set_shape([None, *part.shape[1:]])
        return taken

    return tf.nest.map_structure(take, data), share


def _merge_metrics(
    group: Group, model: Any, logs: dict[str, Any], before: dict[int, Any], share: Any
) -> dict[str, Any]:
    """Return the step's logs for the whole batch, and update the model's metrics to match.

    Metric state is additive, so what the step added on each worker is summed.
    """
    variables = {id(variable): variable for variable in model.metrics_variables}
    state = [variable for key, variable in variables.items() if key not in group.whole_batch_state]
    # A metric that the step itself built started from zero.
    old = [tf.cast(before.get(id(variable), 0), tf.float64) for variable in state]
    has_rows = tf.cast(share > 0, tf.float64)
    added = [(tf.cast(new, tf.float64) - start) * has_rows for new, start in zip(state, old)]
    tracked = model.get_metrics_result()
    untracked = [name for name in logs if name not in tracked]
    weighted = [tf.cast(logs[name], tf.float64) * share for name in untracked]
    totals = group.sum([*added, *weighted])
    for variable, start, total in zip(state, old, totals):
        variable.assign(tf.cast(start + total, variable.dtype))
    results = model.get_metrics_result() | dict(zip(untracked, totals[len(state) :]))
    return {name: results[name] for name in logs}
