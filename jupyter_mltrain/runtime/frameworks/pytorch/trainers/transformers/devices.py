"""Sets up for the job's workers a `Trainer` or its arguments, which were made in the notebook."""

from __future__ import annotations

import inspect
from typing import Any

import torch.distributed

from ....patching import replaces
from .. import samples
from ..accelerate import unwrapped
from ..context import Context
from ..group import CHIEF

_ENTRIES = ("train", "evaluate", "predict", "save_model", "save_state")


def install(context: Context, module: Any) -> None:
    @replaces(module.Trainer, "__init__")
    def init(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(trainer, *args, **kwargs).arguments
        if given.get("args") is not None:
            _renew_arguments(context, given["args"])
        context.note_set_up(trainer)
        original(trainer, *args, **kwargs)

    def enter(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if not context.is_set_up(trainer):
            context.note_set_up(trainer)
            _renew_arguments(context, trainer.args)
            _renew(module, trainer)
        return original(trainer, *args, **kwargs)

    for name in _ENTRIES:
        replaces(module.Trainer, name)(enter)

    @replaces(module.CallbackHandler, "on_train_end")
    def on_train_end(original: Any, handler: Any, args: Any, *more: Any, **kwargs: Any) -> Any:
        if args.load_best_model_at_end and args.world_size > 1:
            _take_chiefs_weights(handler.model)  # no other pod has the best checkpoint
        return original(handler, args, *more, **kwargs)


def _renew_arguments(context: Context, arguments: Any) -> None:
    """Have the arguments look for their device and their workers again."""
    if not context.is_set_up(arguments):
        context.note_set_up(arguments)
        vars(arguments).pop("_setup_devices", None)
        _ = arguments.device


def _renew(module: Any, trainer: Any) -> None:
    """Do again what `Trainer.__init__` does that depends on the process."""
    trainer.create_accelerator_and_postprocess()
    trainer.model = unwrapped(trainer.accelerator.unwrap_model(trainer.model))
    trainer.model_wrapped = trainer.model
    trainer.optimizer = unwrapped(trainer.optimizer)
    if trainer.place_model_on_device:
        trainer._move_model_to_device(trainer.model, trainer.args.device)
    vars(trainer).pop("_eval_dataloaders", None)
    trainer._train_batch_size = trainer.args.train_batch_size
    trainer.state.is_local_process_zero = trainer.is_local_process_zero()
    trainer.state.is_world_process_zero = trainer.is_world_process_zero()
    callbacks = trainer.callback_handler.callbacks
    for index, callback in enumerate(callbacks):
        if type(callback).__name__ == "NotebookProgressCallback":  # every worker would draw it
            callbacks[index] = module.ProgressCallback()


def _take_chiefs_weights(model: Any) -> None:
    parameters = list(model.parameters())
    if any(map(samples.is_shard, parameters)):
        return
    for tensor in (*(each for each in parameters if each.requires_grad), *model.buffers()):
        values = tensor.detach().contiguous()
        torch.distributed.broadcast(values, CHIEF)
        tensor.detach().copy_(values)
