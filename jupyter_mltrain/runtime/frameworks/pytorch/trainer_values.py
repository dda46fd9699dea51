"""Pickles the objects of Accelerate, transformers and Lightning so that they work in one process.

They describe the processes and the devices that they were made for, which the receiver lacks.
"""

from __future__ import annotations

import importlib
from typing import Any

from ...job import Job
from ...values import loading
from ...values.support import Pickling
from . import devices, reducing

_ONE_PROCESS = {"backend": None, "num_processes": 1, "process_index": 0, "local_process_index": 0}
_OF_SEVERAL_PROCESSES = ("fsdp_plugin", "deepspeed_plugins", "parallelism_config", "device_mesh")
_STANDS_FOR_GPU = "_mltrain_stands_for_gpu"


def _reduce_process_state(dump: Pickling, value: Any) -> Any:
    """Reduce Accelerate's `PartialState` or `AcceleratorState`."""
    state = dict(vars(value))
    if state:  # `TrainingArguments` empties it
        state |= _ONE_PROCESS | {"distributed_type": type(state["distributed_type"]).NO}
        state |= dict.fromkeys(state.keys() & _OF_SEVERAL_PROCESSES)
    return _make_process_state, (type(value), dict(sorted(state.items())))


def _make_process_state(kind: Any, state: dict[str, Any]) -> Any:
    """Rebuild it. Accelerate also looks for one in its class, which gets it if it has none."""
    from accelerate.state import PartialState

    if not PartialState._shared_state:
        known = PartialState._known_attrs
        PartialState._shared_state.update({name: state[name] for name in known if name in state})
    if not kind._shared_state:
        kind._shared_state.update(state)
    value = reducing.make_empty(kind)
    vars(value).update(state)
    return value


def _reduce_gradient_state(dump: Pickling, value: Any) -> Any:
    """Reduce Accelerate's `GradientState`, through which all its objects agree on accumulating."""
    return _share_gradient_state, (type(value), vars(value).get("plugin_kwargs"))


def _share_gradient_state(kind: Any, options: dict[str, Any] | None) -> Any:
    state = kind()
    if options is not None:
        state.plugin_kwargs = options
    return state


def _reduce_shard_of_batches(dump: Pickling, shard: Any) -> Any:
    return reducing.as_another(shard.batch_sampler)


def _reduce_shard_of_rows(dump: Pickling, shard: Any) -> Any:
    return reducing.as_another(shard.dataset)


def _reduce_plainly(dump: Pickling, value: Any) -> Any:
    """Reduce an object that refuses to be pickled, though all its attributes travel."""
    return reducing.with_attributes(type(value), dict(vars(value)))


def _resetting(**attributes: Any) -> Any:
    """Return a reducer for objects that arrive with these values, where they have the attribute."""

    def reduce(dump: Pickling, value: Any) -> Any:
        state = {name: attributes.get(name, part) for name, part in vars(value).items()}
        return reducing.with_attributes(type(value), state)

    return reduce


def _reduce_parallel_strategy(dump: Pickling, strategy: Any) -> Any:
    """Reduce the strategy that Lightning has had in a job to one for a single device."""
    if not Job.current:
        return NotImplemented
    kind = _in_package_of(strategy, "ParallelStrategy", "strategies").SingleDeviceStrategy
    single = kind(strategy.root_device)
    state = {name: vars(strategy).get(name, part) for name, part in vars(single).items()}
    state |= {"_launcher": None, "global_rank": 0, "local_rank": 0, "world_size": 1}
    if "_lightning_module" in state:  # a `Trainer`'s, and not Fabric's
        state["_model"] = strategy.lightning_module
        state["_forward_redirection"] = single._forward_redirection
        state["_lightning_optimizers"] = []
    return reducing.make_empty, (kind,), state


def _in_package_of(value: Any, base_name: str, module: str) -> Any:
    """Return a module of the one of Lightning's packages that a base class of the value is from."""
    base = next(each for each in type(value).__mro__ if each.__name__ == base_name)
    package = base.__module__.partition(f".{module}.")[0]
    return importlib.import_module(f"{package}.{module}")


def _reduce_accelerator(dump: Pickling, accelerator: Any) -> Any:
    """Reduce Lightning's accelerator for GPUs to the one for where their tensors arrive."""
    name = type(accelerator).__name__
    if name != "CUDAAccelerator" and _STANDS_FOR_GPU not in vars(accelerator):
        return NotImplemented
    return _make_accelerator, (_in_package_of(accelerator, name, "accelerators"),)


def _make_accelerator(accelerators: Any) -> Any:
    if devices.for_gpu_values().type == "cuda":
        return accelerators.CUDAAccelerator()
    accelerator = accelerators.CPUAccelerator()
    setattr(accelerator, _STANDS_FOR_GPU, True)
    return accelerator


def _reduce_results(dump: Pickling, results: Any) -> Any:
    """Leave out what a loop has logged. It names the strategy, so the next `log` would fail."""
    return type(results), (results.training,)


def _reduce_lightning_trainer(dump: Pickling, trainer: Any) -> Any:
    """Have a trainer's module know it again, as the module's own pickle leaves it out."""
    if getattr(trainer.lightning_module, "_trainer", None) is trainer:
        dump.postpone(_attach_later, trainer, None)
    return NotImplemented


def _attach_later(trainer: Any, _: None) -> None:
    loading.current.get().repairs.append((_attach, trainer))


def _attach(trainer: Any, _: dict[str, str]) -> None:
    trainer.lightning_module.trainer = trainer
    trainer.strategy.optimizers = trainer.strategy.optimizers  # which wraps them for this strategy


REDUCERS = {
    "accelerate.PartialState": _reduce_process_state,
    "accelerate.AcceleratorState": _reduce_process_state,
    "accelerate.GradientState": _reduce_gradient_state,
    "accelerate.BatchSamplerShard": _reduce_shard_of_batches,
    "accelerate.IterableDatasetShard": _reduce_shard_of_rows,
    "accelerate.ConvertOutputsToFp32": _reduce_plainly,
    "transformers.Trainer": _resetting(is_fsdp_enabled=False, is_in_train=False),
    "transformers.ProgressCallback": _resetting(training_bar=None, prediction_bar=None),
    "lightning.Trainer": _reduce_lightning_trainer,
    "lightning.ParallelStrategy": _reduce_parallel_strategy,
    "lightning._ResultCollection": _reduce_results,
    "lightning.Accelerator": _reduce_accelerator,
    "lightning.SimpleProfiler": _resetting(_lightning_module=None),
    "lightning.PassThroughProfiler": _resetting(_lightning_module=None),
}
