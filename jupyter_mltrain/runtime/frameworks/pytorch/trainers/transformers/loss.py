"""Keeps the loss on several workers at its size in one process.

`Trainer` counts the labels of all workers, and its `compute_loss` multiplies the loss by the number
of workers. That is too large for a model that ignores the count, as BERT's classifiers do. And the
code's own `compute_loss` lacks the factor. Dividing the count instead is right for all of them.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from ....patching import replaces

_COUNT = "num_items_in_batch"
_COUNTING = ("_get_num_items_in_batch", "get_batch_samples")
_USING_COUNT = ("compute_loss", "training_step")
_OF_WORKERS = {"num_processes", "world_size", "get_world_size"}


def install(module: Any) -> None:
    def is_count_divided(trainer: Any) -> bool:
        """Tell whether the count is ours to divide, as the code does not allow for workers."""
        if _overrides(module, trainer, _COUNTING):
            return False
        codes = (inspect.unwrap(each) for each in _overrides(module, trainer, _USING_COUNT))
        return not any(_OF_WORKERS & _names_in(each) for each in codes)

    @replaces(module.Trainer, "_get_num_items_in_batch")
    def count_items(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if not (_counts_all_workers(trainer) and is_count_divided(trainer)):
            return original(trainer, *args, **kwargs)
        if not torch.is_grad_enabled():  # an evaluation takes each batch by itself
            with _as_one_process(trainer):
                return original(trainer, *args, **kwargs)
        count = original(trainer, *args, **kwargs)
        return None if count is None else count / trainer.args.world_size

    @replaces(module.Trainer, "compute_loss")
    def compute_loss(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(trainer, *args, **kwargs)
        if call.arguments.get(_COUNT) is None or not _counts_all_workers(trainer):
            return original(trainer, *args, **kwargs)
        if not is_count_divided(trainer):
            call.arguments[_COUNT] = call.arguments[_COUNT] / trainer.args.world_size
        with _as_one_process(trainer):
            return original(*call.args, **call.kwargs)


@contextlib.contextmanager
def _as_one_process(trainer: Any) -> Iterator[None]:
    """Keep a trainer from adding up the workers' counts, and from multiplying the loss."""
    trainer.args.average_tokens_across_devices = False
    try:
        yield
    finally:
        trainer.args.average_tokens_across_devices = True


def _counts_all_workers(trainer: Any) -> bool:
    """Tell whether the count is the sum over workers that each have the whole model."""
    if getattr(trainer.accelerator, "parallelism_config", None) is not None:
        return False
    if hasattr(trainer, "get_tp_size") and trainer.get_tp_size() > 1:
        return False
    return bool(trainer.args.average_tokens_across_devices and trainer.args.world_size > 1)


def _overrides(module: Any, trainer: Any, names: tuple[str, ...]) -> list[Any]:
    """List the functions with which a trainer or its subclasses replace these methods."""
    owners = [trainer, *(kind for kind in type(trainer).__mro__ if kind is not module.Trainer)]
    return [vars(owner)[name] for owner in owners for name in names if name in vars(owner)]


def _names_in(function: Any) -> set[str]:
    return set(function.__code__.co_names) if hasattr(function, "__code__") else set()
