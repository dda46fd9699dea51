"""The fast way: each worker runs Keras's own step on its rows, and they exchange once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from ...tensorflow.gradients import sum_sparse
from ...tensorflow.rows import WorkerRows
from . import probes, statistics, step_checks
from .checks import Evidence
from .layer_calls import LayerCall, is_tensor
from .probes import CannotSplit
from .split_calls import SplitCalls


def check(model: Any, step_name: str, batch: Any, calls: SplitCalls) -> Evidence:
    """Return the evidence from a whole batch that the step can be split, or why it cannot."""
    try:
        step_checks.check_own_code(model, step_name)
    except CannotSplit as refusal:
        return Evidence(str(refusal))
    if not has_rows_only(batch):
        return Evidence("the parts of a batch differ in their number of rows")
    x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
    training = {"training": step_name == "train_step"} if model._call_has_training_arg else {}
    evidence, outputs = calls.check(LayerCall(model, model, [x], training), {})
    if evidence.refusal:
        return evidence
    if any(evidence.summed_losses):
        return Evidence("the model adds a loss that is a sum over rows")
    few = keras.tree.map_structure(
        lambda each: each if each is None else probes.some_rows(each), (x, y, weights)
    )
    try:
        with probes.probing(model):
            step_checks.check_losses_and_metrics(model, few, outputs)
    except CannotSplit as refusal:
        return Evidence(str(refusal))
    return evidence


def has_rows_only(batch: Any) -> bool:
    """Tell whether all parts of a batch have the same number of rows."""
    tensors = [each for each in keras.tree.flatten(batch) if each is not None]
    counts = {each.shape[0] if is_tensor(each) and each.shape.rank else None for each in tensors}
    return len(counts) == 1 and None not in counts


def run(
    model: Any,
    step: Callable[[Any], Any],
    data: Any,
    part: WorkerRows,
    also_summed: Any,
    averaged: Sequence[Any],
    shared_tables: Sequence[Any],
) -> tuple[dict[str, Any], Any]:
    """Run a step on this worker's rows. Return the batch's logs, and the sum of `also_summed`.

    Metrics are sums over rows, so what the step adds to them travels with the gradients.
    """
    metrics = list({id(each): each for each in model.metrics_variables}.values())
    before = [tf.identity(each.value) for each in metrics]
    with _updates_held_back(model.optimizer, part) as updates, part.entered():
        step(data)
    added = [
        (variable.value - old) * tf.cast(part.own > 0, old.dtype)
        for variable, old in zip(metrics, before)
    ]
    weighted = [each.value * part.share(each.dtype) for each in averaged]
    dense = [each for gradients, _ in updates for each in gradients if isinstance(each, tf.Tensor)]
    # The first tensors go last, in the bucket that is complete last.
    summed, *totals = part.group.sum([also_summed, *added, *weighted, *dense])
    remaining = iter(totals)
    for variable, old in zip(metrics, before):
        variable.assign(old + next(remaining))
    for variable in averaged:
        variable.assign(next(remaining))

    def total(gradient: Any, weight: Any) -> Any:
        if isinstance(gradient, tf.IndexedSlices):
            return sum_sparse(part.group, gradient, any(weight is each for each in shared_tables))
        return None if gradient is None else next(remaining)

    for gradients, weights in updates:
        model.optimizer.apply(list(map(total, gradients, weights)), weights)
    return model.get_metrics_result(), summed


def averaged_variables(model: Any, step_name: str, syncs_batch_norm: bool) -> list[Any]:
    """Return the variables that each worker updates from its own rows."""
    is_per_worker = step_name == "train_step" and not syncs_batch_norm
    return statistics.moving_statistics(model) if is_per_worker else []


@contextlib.contextmanager
def _updates_held_back(optimizer: Any, part: WorkerRows) -> Iterator[list[tuple[Any, Any]]]:
    """Collect the gradients that a step would apply, as this worker's part of the batch's."""
    updates: list[tuple[Any, Any]] = []
    if optimizer is None:
        yield updates
        return
    scale_loss = optimizer.scale_loss

    def apply(gradients: Any, weights: Any) -> None:
        for gradient, weight in zip(gradients, weights):
            if isinstance(gradient, tf.Tensor):
                gradient.set_shape(weight.shape)
        updates.append((list(gradients), list(weights)))

    vars(optimizer).update(
        scale_loss=lambda loss: scale_loss(loss * part.share(loss.dtype)), apply=apply
    )
    try:
        yield updates
    finally:
        del vars(optimizer)["scale_loss"], vars(optimizer)["apply"]
