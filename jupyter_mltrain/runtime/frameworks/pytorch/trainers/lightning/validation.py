"""Gives the validation within `fit` every row, if the code was written for one device.

A `DistributedSampler` repeats some rows to make the shares equal. And what a module computes from
its collected outputs, such as an F1 score, is not the mean of the values for each share.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from ....patching import replaces
from .evaluation import ASKED

_WHOLE: weakref.WeakSet[Any] = weakref.WeakSet()  # the loops whose loaders have every row


def is_whole(trainer: Any) -> bool:
    """Tell whether each worker reads every row in the loop that a trainer is running."""
    return trainer._active_loop in _WHOLE


def install(package: Any) -> None:
    loop_class = package.loops._EvaluationLoop
    results = import_module(f"{package.__name__}.trainer.connectors.logger_connector.result")
    metrics = _WholeMetrics(import_module("torchmetrics").Metric)

    @replaces(loop_class, "setup_data")
    def setup_data(original: Any, loop: Any) -> None:
        connector = loop.trainer._accelerator_connector
        is_of_fit = loop is loop.trainer.fit_loop.epoch_loop.val_loop
        if not (is_of_fit and connector in ASKED and connector.use_distributed_sampler):
            original(loop)
            return
        connector.use_distributed_sampler = False
        try:
            original(loop)
        finally:
            connector.use_distributed_sampler = True
        loaders = loop._combined_loader
        if loaders is not None and all(map(_has_every_row, loaders.flattened)):
            _WHOLE.add(loop)
        else:
            _WHOLE.discard(loop)

    @replaces(loop_class, "run")
    def run(original: Any, loop: Any) -> Any:
        if loop.trainer.state.fn != "fit":
            return original(loop)
        loop.setup_data()
        if loop not in _WHOLE:
            return original(loop)
        with metrics.validating(loop.trainer.lightning_module):
            return original(loop)

    @replaces(results._ResultCollection, "log")
    def log(original: Any, collection: Any, *args: Any, **kwargs: Any) -> Any:
        if metrics.is_validating:
            kwargs["sync_dist"] = False
        return original(collection, *args, **kwargs)

    @replaces(package.LightningModule, "all_gather")
    def all_gather(original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        if not metrics.is_validating:
            return original(module, *args, **kwargs)
        strategy = module.trainer.strategy
        strategy.all_gather = lambda tensor, *_, **__: tensor.unsqueeze(0)  # as a group of one
        try:
            return original(module, *args, **kwargs)
        finally:
            del strategy.all_gather


def _has_every_row(loader: Any) -> bool:
    """Tell whether the code cannot have shared out a loader's rows by itself."""
    if not isinstance(loader, DataLoader):
        return isinstance(loader, (list, tuple))
    samplers = (loader.sampler, getattr(loader.batch_sampler, "sampler", None))
    is_shared_out = any(isinstance(each, DistributedSampler) for each in samplers)
    return not (is_shared_out or isinstance(loader.dataset, IterableDataset))


class _WholeMetrics:
    """Keeps torchmetrics from adding up the workers' states, where each has seen every row.

    The metrics of training still hold only a share, and the code may compute either at any time.
    """

    def __init__(self, metric_class: Any) -> None:
        self.is_validating = False
        self._class = metric_class
        self._of_training: set[int] = set()  # ids, as a metric's hash follows its state
        self._of_validation: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

        @replaces(metric_class, "sync")
        def sync(original: Any, metric: Any, *args: Any, **kwargs: Any) -> None:
            is_filled_now = self.is_validating and id(metric) not in self._of_training
            if not (is_filled_now or id(metric) in self._of_validation):
                original(metric, *args, **kwargs)

        @replaces(metric_class, "reset")
        def reset(original: Any, metric: Any) -> None:
            self._of_validation.pop(id(metric), None)
            original(metric)

    @contextlib.contextmanager
    def validating(self, module: Any) -> Iterator[None]:
        self._of_training = self._filled(module).keys() - self._of_validation.keys()
        self.is_validating = True
        try:
            yield
        finally:
            self.is_validating = False
            for key, metric in self._filled(module).items():
                if key not in self._of_training:
                    self._of_validation[key] = metric

    def _filled(self, module: Any) -> dict[int, Any]:
        metrics = (each for each in module.modules() if isinstance(each, self._class))
        return {id(metric): metric for metric in metrics if metric.update_called}
