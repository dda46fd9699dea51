"""Pickles optimizers whole. PyTorch's own pickle drops their hooks and their other attributes."""

from __future__ import annotations

import collections
import inspect
import weakref
from types import MethodType
from typing import Any

import torch

from ...values import loading
from ...values.support import Pickling
from . import hooks, reducing


def reduce(dump: Pickling, optimizer: Any) -> Any:
    """Return how to rebuild an optimizer, or `NotImplemented` if its class has a way of its own."""
    kind = type(optimizer)
    if kind.__getstate__ is not torch.optim.Optimizer.__getstate__:
        return NotImplemented
    state = dict(vars(optimizer))
    hooks.keep_ids(dump, state)
    if "param_groups" not in state:  # it only wraps another
        return reducing.with_attributes(kind, state)
    dump.postpone(_follow_parameters_later, optimizer, None)
    return reducing.make_empty, (kind,), state


def reduce_step(dump: Pickling, function: Any) -> Any:
    """Reduce the `step` that a scheduler gives its optimizer, which holds a weak reference."""
    is_schedulers = function.__globals__ is vars(torch.optim.lr_scheduler)
    if not (is_schedulers and "_wrapped_by_lr_sched" in vars(function)):
        return NotImplemented
    held = inspect.getclosurevars(function).nonlocals.values()
    optimizer = next(each() for each in held if type(each) is weakref.ref)
    return reducing.as_another(MethodType(_step_for_scheduler, optimizer))


def _step_for_scheduler(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """Take a step and note it, or a scheduler would warn that it is called too early."""
    optimizer._opt_called = True
    return type(optimizer).step(optimizer, *args, **kwargs)


vars(_step_for_scheduler)["_wrapped_by_lr_sched"] = True


def _follow_parameters_later(optimizer: Any, _: None) -> None:
    loading.current.get().repairs.append((_follow_parameters, optimizer))


def _follow_parameters(optimizer: Any, _: dict[str, str]) -> None:
    """Move to the GPU the state that a GPU's parameters were given while they were on a CPU."""
    for group in optimizer.param_groups:
        counts_on_gpu = group.get("fused") or group.get("capturable")
        for parameter in group["params"]:
            state = {} if parameter.is_cpu else optimizer.state.get(parameter, {})
            for name, value in state.items():
                if torch.is_tensor(value) and (name != "step" or counts_on_gpu):
                    state[name] = value.to(parameter.device)


def reduce_scaler(dump: Pickling, scaler: Any) -> Any:
    """Reduce a `GradScaler`, which refuses to be pickled in the middle of a step."""
    of_this_step = scaler._per_optimizer_states if scaler.is_enabled() else None
    if not of_this_step:
        return NotImplemented
    fresh = collections.defaultdict[int, Any](of_this_step.default_factory)
    return reducing.with_attributes(type(scaler), vars(scaler) | {"_per_optimizer_states": fresh})
