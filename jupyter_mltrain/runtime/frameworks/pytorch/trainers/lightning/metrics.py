"""Reports what a module gives to `self.log`, whichever loggers its `Trainer` has, and progress."""

from __future__ import annotations

import math
import sys
from importlib import import_module
from typing import Any

from torch.utils.data import DataLoader, RandomSampler, SequentialSampler

from ..... import events
from .....objective import numbers_in
from ....patching import replaces
from ..context import Context
from ..group import Group
from ..held_out import Data
from . import validation


def install(context: Context, package: Any) -> None:
    connectors = import_module(f"{package.__name__}.trainer.connectors.logger_connector")
    connector_class = connectors._LoggerConnector
    reporter = context.reporter

    def report(connector: Any, logged: dict[str, Any], step: int, *, is_of_epoch: bool) -> None:
        trainer = connector.trainer
        if trainer.sanity_checking:
            return
        values = {name: value for name, value in logged.items() if name != "step"}
        # With `on_step` and `on_epoch`, or `logger=False`, only callbacks get the plain name.
        for_callbacks = connector.metrics["callback"] if is_of_epoch else {}
        if reporter.objective and reporter.objective in for_callbacks:
            values.setdefault(reporter.objective, for_callbacks[reporter.objective])
        data = data_of(trainer._active_loop) if trainer.evaluating else ()
        reporter.log(values, step, trainer.current_epoch, trainer.lightning_module, data)

    @replaces(connector_class, "update_train_step_metrics")
    def after_step(original: Any, connector: Any) -> None:
        original(connector)
        trainer = connector.trainer
        if (
            trainer.fit_loop._should_accumulate()
            and trainer.lightning_module.automatic_optimization
        ):
            return
        # An epoch may be shorter than `log_every_n_steps`.
        is_last = trainer.is_last_batch or trainer.global_step == trainer.max_steps
        if connector.should_update_logs or is_last:
            report(connector, connector.metrics["log"], trainer.global_step, is_of_epoch=False)
        reporter.count_step(_progress(trainer))

    @replaces(connector_class, "update_train_epoch_metrics")
    def after_epoch(original: Any, connector: Any) -> None:
        step = connector.trainer.global_step
        report(connector, connector.metrics["log"], step, is_of_epoch=True)
        if not reporter.is_muted:
            _print_epoch(connector.trainer)
        original(connector)

    @replaces(connector_class, "log_eval_end_metrics")
    def after_evaluation(original: Any, connector: Any, metrics: dict[str, Any]) -> None:
        report(connector, metrics, connector.trainer.global_step, is_of_epoch=True)
        original(connector, metrics)

    def reduce_first(original: Any, connector: Any) -> None:
        trainer = connector.trainer
        if context.distributes and trainer.world_size == context.group.size:
            is_whole = validation.is_whole(trainer)
            _reduce_over_workers(context.group, trainer._results, is_whole=is_whole)
        original(connector)

    # Before the hooks at the end of an epoch, which may read metrics, and after, as they may log.
    for name in ("epoch_end_reached", "on_epoch_end"):
        replaces(connector_class, name)(reduce_first)

    # The view shows progress, and no notebook can move the cursor as these bars do.
    for bar in (package.callbacks.RichProgressBar, package.callbacks.TQDMProgressBar):
        bar.is_enabled = False


def data_of(loop: Any) -> Data:
    """Return what a loop evaluates, in a form that a new loader of the same rows has too."""
    source = loop._data_source
    if source.is_module():
        return [source.instance, source.name == "val_dataloader"]
    loaders = source.instance if isinstance(source.instance, (list, tuple)) else [source.instance]
    return [each.dataset if _reads_whole_dataset(each) else each for each in loaders]


def _reads_whole_dataset(loader: Any) -> bool:
    samplers = (SequentialSampler, RandomSampler)
    return isinstance(loader, DataLoader) and isinstance(loader.sampler, samplers)


def _print_epoch(trainer: Any) -> None:
    """Print a line in place of the progress bar, unless the code has turned that off."""
    bar = trainer.progress_bar_callback
    if bar and not getattr(bar, "is_enabled", True) and trainer.is_global_zero:
        values = numbers_in(trainer.callback_metrics)
        shown = "".join(f" - {name}: {value:.4g}" for name, value in values.items())
        print(f"Epoch {trainer.current_epoch + 1}{shown}", file=sys.stderr)


def _reduce_over_workers(group: Group, results: Any, *, is_whole: bool) -> None:
    """Make each metric of an epoch that of all rows, as `sync_dist=True` would.

    Otherwise the best checkpoint would be chosen on the chief's rows, and `ReduceLROnPlateau` would
    give each worker another rate. Unlike `sync_dist`, this allows a name that some workers lack.
    If each worker has had all rows, they take the values of the first.
    """
    metrics = {
        key: metric
        for key, metric in results.items()
        if metric.is_tensor and metric.meta.on_epoch and not metric.has_reset
        if not (metric.meta.sync.should or metric.meta.sync.rank_zero_only)
    }
    own = {
        key: (float(metric.value), float(getattr(metric, "cumulated_batch_size", 1)))
        for key, metric in metrics.items()
    }
    workers = group.gather(own)
    for key, metric in metrics.items():
        shares = [worker[key] for worker in workers if key in worker]
        values, rows = zip(*(shares[:1] if is_whole else shares))
        if metric.meta.is_mean_reduction:
            value = sum(values) / sum(rows)
        elif metric.meta.is_sum_reduction:
            value = sum(values)
        else:
            value = max(values) if metric.meta.is_max_reduction else min(values)
        metric._computed = metric.value.new_tensor(value)


def _progress(trainer: Any) -> events.Progress:
    """Return how far a fit has got, which a number of epochs or of steps may limit."""
    batch = trainer.fit_loop.epoch_loop.batch_progress.current.completed
    batches = trainer.num_training_batches if math.isfinite(trainer.num_training_batches) else None
    epochs_done = trainer.current_epoch + (batch / batches if batches else 0)
    by_epochs = epochs_done / trainer.max_epochs if trainer.max_epochs > 0 else 0.0
    by_steps = trainer.global_step / trainer.max_steps if trainer.max_steps > 0 else 0.0
    epoch = trainer.current_epoch + 1
    epochs = trainer.max_epochs
    if by_steps > by_epochs:
        epochs = math.ceil(round(epochs_done / by_steps, 6))
    fraction = min(max(by_epochs, by_steps), 1.0)
    return events.Progress(epoch, int(max(epochs, epoch)), batch, batches, fraction, None)
