"""Leaves out of `eval_loss` the rows that fill up the last batch on several workers.

`Trainer` drops their predictions, but the loss of a batch is one number, which includes them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ....patching import replaces
from ..context import Context


def install(context: Context, module: Any) -> None:
    group = context.group

    @replaces(module.Trainer, "prediction_step")
    def prediction_step(
        original: Any, trainer: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        size = trainer.args.eval_batch_size
        owner, rows = divmod(_rows_in_last_step(trainer, group.size), size)
        real = None
        if rows:
            own = _first_rows(inputs, rows, size) if group.rank == owner else None
            real = group.broadcast(own, owner)
        loss, *results = original(trainer, model, inputs, *args, **kwargs)
        if real is not None and loss is not None:
            # Every worker takes this step, as the code may exchange something within it.
            real_loss, *_ = original(trainer, model, real, *args, **kwargs)
            loss = real_loss if group.rank == owner else loss
        return loss, *results


def _rows_in_last_step(trainer: Any, workers: int) -> int:
    """Count the real rows of all workers if this step has been filled up, and else return 0."""
    state = trainer.accelerator.gradient_state
    loader = state.active_dataloader
    if loader is not trainer.callback_handler.eval_dataloader or not state.end_of_dataloader:
        return 0
    shard: Any = getattr(loader, "batch_sampler", None)
    if getattr(shard, "num_processes", 1) != workers or shard.split_batches:
        return 0
    has_full_batches = shard.even_batches and shard.batch_size == trainer.args.eval_batch_size
    return max(int(state.remainder), 0) if has_full_batches else 0


def _first_rows(inputs: Any, rows: int, size: int) -> dict[str, Any] | None:
    """Return the first rows of a batch, if each of its inputs is a tensor of `size` rows."""
    if not isinstance(inputs, Mapping):
        return None
    if not all(torch.is_tensor(each) and each.shape[:1] == (size,) for each in inputs.values()):
        return None
    return {name: each[:rows].cpu() for name, each in inputs.items()}
