"""Accelerate: it joins the workers without a GPU too, and forgets what the notebook prepared."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch

from ...patching import replaces, replaces_everywhere
from .context import Context

_PREPARED = "_is_accelerate_prepared"
# The attribute in which each of its wrappers has the code's own object.
_WRAPPED = {
    "AcceleratedOptimizer": "optimizer",
    "AcceleratedScheduler": "scheduler",
    "DataLoaderDispatcher": "base_dataloader",
    "DataLoaderShard": "base_dataloader",
}


def install(context: Context, accelerate: Any) -> None:
    @replaces(accelerate.Accelerator, "log")
    def log(
        original: Any, self: Any, values: Any, step: Any = None, *args: Any, **more: Any
    ) -> Any:
        context.reporter.log_by_hand(values, step)
        return original(self, values, step, *args, **more)

    if context.distributes:
        _join_without_gpus(accelerate)
        _set_up_anew(context, accelerate)
        _launch_in_place(accelerate)


def unwrapped(value: Any) -> Any:
    """Return an object as it was before `prepare`, which passes over one that it has marked."""
    while type(value).__name__ in _WRAPPED:
        value = getattr(value, _WRAPPED[type(value).__name__])
    if not isinstance(value, torch.nn.parallel.DistributedDataParallel):
        getattr(value, "__dict__", {}).pop(_PREPARED, None)
    return value


def _join_without_gpus(accelerate: Any) -> None:
    """Do as `accelerate launch --cpu` does. Without it, every process takes itself to be alone."""
    if torch.cuda.is_available():
        return
    os.environ.setdefault("ACCELERATE_USE_CPU", "true")

    @replaces(accelerate.PartialState, "__init__")
    def init(original: Any, self: Any, cpu: bool = False, **kwargs: Any) -> None:
        kwargs["backend"] = kwargs.get("backend") or "gloo"
        original(self, cpu or os.environ.get("ACCELERATE_USE_CPU") == "true", **kwargs)


def _set_up_anew(context: Context, accelerate: Any) -> None:
    """Make an `Accelerator`, a model or a loader from the notebook work with the job's workers."""
    states = accelerate.state

    def forget_single_process() -> None:
        if states.PartialState._shared_state.get("num_processes") == 1:
            states.AcceleratorState._reset_state(reset_partial_state=True)

    @replaces(accelerate.Accelerator, "__init__")
    def init(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        forget_single_process()
        original(self, *args, **kwargs)
        context.note_set_up(self)

    def renew(accelerator: Any) -> None:
        precision = accelerator.state.mixed_precision
        dynamo = accelerator.state.dynamo_plugin
        forget_single_process()
        accelerator.state = states.AcceleratorState(
            precision, dynamo_plugin=dynamo, _from_accelerator=True
        )
        accumulation = accelerator.gradient_state.plugin_kwargs
        accelerator.gradient_state = states.GradientState()
        accelerator.gradient_state.plugin_kwargs = accumulation
        accelerator.free_memory()
        context.note_set_up(accelerator)

    def fresh(value: Any) -> Any:
        return value if context.is_set_up(value) else unwrapped(value)

    def prepare(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if not context.is_set_up(self):
            renew(self)
        result = original(self, *map(fresh, args), **kwargs)
        for each in result if isinstance(result, tuple) else [result]:
            if getattr(each, _PREPARED, False) or type(each).__name__ in _WRAPPED:
                context.note_set_up(each)
        return result

    for suffix in ("", "_model", "_optimizer", "_scheduler", "_data_loader"):
        replaces(accelerate.Accelerator, f"prepare{suffix}")(prepare)


def _launch_in_place(accelerate: Any) -> None:
    """Have `notebook_launcher` call its function, as the job has started the processes."""

    @replaces_everywhere(accelerate.notebook_launcher)
    def notebook_launcher(
        original: Any,
        function: Callable[..., Any],
        args: Any = (),
        num_processes: int | None = None,
        mixed_precision: str = "no",
        *_: Any,
        **__: Any,
    ) -> None:
        with accelerate.utils.patch_environment(accelerate_mixed_precision=mixed_precision):
            function(*args)
