"""Keeps the loss on several workers at its size in one process.

`Trainer` gives the model the count of all workers' labels, and multiplies the loss by the number of
workers. A model that ignores the count, as BERT's classifiers do, so gets a loss and gradients that
are too large. Dividing the count instead is the same for every model that uses it.
"""

from __future__ import annotations

import inspect
from typing import Any

from ....patching import replaces

_COUNT = "num_items_in_batch"


def install(module: Any) -> None:
    @replaces(module.Trainer, "compute_loss")
    def compute_loss(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(trainer, *args, **kwargs)
        is_scaled = trainer.args.average_tokens_across_devices and trainer.args.world_size > 1
        is_model_split = getattr(trainer.accelerator, "parallelism_config", None) is not None
        is_model_split |= hasattr(trainer, "get_tp_size") and trainer.get_tp_size() > 1
        if call.arguments.get(_COUNT) is None or not is_scaled or is_model_split:
            return original(trainer, *args, **kwargs)
        call.arguments[_COUNT] = call.arguments[_COUNT] / trainer.args.world_size
        trainer.args.average_tokens_across_devices = False
        try:
            return original(*call.args, **call.kwargs)
        finally:
            trainer.args.average_tokens_across_devices = True
