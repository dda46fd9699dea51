"""Saves a model's weights for a checkpoint, under the names that they have in memory.

`save_pretrained` may rename them, asks the Hub about a model of PEFT's, and leaves out what such a
model trains beside its adapters.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from .. import samples


def parameters(model: Any) -> list[Any]:
    """List the parameters that are saved. The code loads PEFT's frozen ones again by itself."""
    has_adapters = hasattr(model, "peft_config")
    return [each for each in model.parameters() if each.requires_grad or not has_adapters]


def are_sharded(trainer: Any) -> bool:
    """Tell whether only the library can save the weights."""
    if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        return True
    return any(map(samples.is_shard, trainer.model.parameters()))


def save(model: Any, path: Path) -> None:
    state = model.state_dict(keep_vars=True)
    if hasattr(model, "peft_config"):
        saved = {id(each) for each in (*parameters(model), *model.buffers())}
        state = {name: each for name, each in state.items() if id(each) in saved}
    torch.save({name: _detached(each) for name, each in state.items()}, path)


def load(model: Any, path: Path) -> None:
    model.load_state_dict(torch.load(path, map_location="cpu", weights_only=False), strict=False)


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value
