"""Saves the steps of `Trainer.train`, and goes on from the last in a retry or a resumed run."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import math
import numbers
from collections.abc import Iterator, Sized
from pathlib import Path
from typing import Any

import torch

from ....patching import replaces
from .. import identity, optimizers
from ..checkpoints import UNLIMITED, Checkpoint, Checkpoints
from ..context import Context
from . import weights

_FOLDER = "checkpoint-"  # and the step
_WEIGHTS = "weights.pt"
_NOT_SETTINGS = ("num_train_epochs", "local_rank", "disable_tqdm")
# The sums behind the next `loss` and the final `train_loss`, which its checkpoints lack.
_SUMS = ("_total_loss_scalar", "_globalstep_last_logged", "_initial_global_step")


def install(context: Context, module: Any) -> None:
    running: dict[int, _Fit] = {}  # by the ids of its trainer and of that trainer's handler

    @replaces(module.Trainer, "train")
    def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(trainer, *args, **kwargs)
        is_whole = trainer.args.world_size == context.group.size
        if call.arguments.get("trial") is not None or not is_whole:
            return original(trainer, *args, **kwargs)
        fit = _Fit(context, trainer)
        if folder := fit.find():
            call.arguments["resume_from_checkpoint"] = str(folder)
        keys = (id(trainer), id(trainer.callback_handler))
        running.update(dict.fromkeys(keys, fit))
        try:
            return original(*call.args, **call.kwargs)
        finally:
            for key in keys:
                del running[key]

    def passes_to_fit(owner: Any, name: str, method: Any) -> None:
        @replaces(owner, name)
        def call(original: Any, part: Any, *args: Any, **kwargs: Any) -> Any:
            proceed = functools.partial(original, part, *args, **kwargs)
            fit = running.get(id(part))
            return method(fit, proceed) if fit else proceed()

    passes_to_fit(module.Trainer, "set_initial_training_values", _Fit.count_steps)
    passes_to_fit(module.Trainer, "_load_from_checkpoint", _Fit.load_weights)
    passes_to_fit(module.Trainer, "_load_callback_state", _Fit.load_state)
    passes_to_fit(module.Trainer, "_load_optimizer_and_scheduler", _Fit.load_optimizer)
    passes_to_fit(module.Trainer, "save_model", _Fit.save_weights)
    passes_to_fit(module.Trainer, "_maybe_log_save_evaluate", _Fit.end_step_or_epoch)
    passes_to_fit(module.CallbackHandler, "on_train_begin", _Fit.begin)
    passes_to_fit(module.CallbackHandler, "on_epoch_end", _Fit.end_epoch)


class _Fit:
    """One call of `train`. A method that takes `proceed` stands in for that call of the library."""

    def __init__(self, context: Context, trainer: Any) -> None:
        self._context = context
        self._trainer = trainer
        self._checkpoints = self._identify()
        self._restored: Checkpoint | None = None
        self._fresh_settings: optimizers.Settings = []
        self._epochs = 0
        self._steps_per_epoch = 0
        self._step_to_resume = 0
        self._is_epoch_over = False
        self._writing: Path | None = None  # the folder of the checkpoint that is being saved

    def _identify(self) -> Checkpoints:
        """Name this fit, and give it the epochs that `resume` asks for."""
        trainer = self._trainer
        args = trainer.args
        if epochs := self._context.fits.epochs_to_resume_with():
            args.num_train_epochs = epochs
            args.max_steps = -1
        given = {
            name: value
            for name, value in vars(args).items()
            if isinstance(value, (numbers.Real, enum.Enum))  # its text names folders and runs
            if name not in _NOT_SETTINGS and not name.startswith("_")
        }
        settings = identity.of_settings(given)
        rows = len(trainer.train_dataset) if isinstance(trainer.train_dataset, Sized) else None
        origin = getattr(trainer.model, "name_or_path", None)
        data = [rows, identity.of_rows(trainer.train_dataset), identity.of_rows(origin)]
        epochs = UNLIMITED if args.max_steps > 0 else math.ceil(args.num_train_epochs)
        return Checkpoints(self._context, weights.parameters(trainer.model), data, settings, epochs)

    # Going on.

    def find(self) -> Path | None:
        """Return the folder to give to `resume_from_checkpoint`, if there is one."""
        self._restored = self._checkpoints.find()
        if self._restored is None:
            return None
        return self._restored.folder / f"{_FOLDER}{self._restored.state['step']}"

    def count_steps(self, proceed: Any) -> tuple[Any, ...]:
        """Note the length of an epoch. If the fit had ended, leave it no epoch to run."""
        self._epochs, self._steps_per_epoch, *middle, max_steps = proceed()
        epochs = self._epochs
        if self._restored:
            state = self._restored.state
            self._step_to_resume = state["step"]
            if self._trainer.args.max_steps <= 0:  # other workers or batches make other steps
                self._step_to_resume *= self._steps_per_epoch
                self._step_to_resume //= state["steps_per_epoch"]
            if state["was_stopped"] or self._step_to_resume >= max_steps:
                epochs = 0
        return epochs, self._steps_per_epoch, *middle, max_steps

    def load_weights(self, proceed: Any) -> None:
        if self._restored and (self._restored.folder / _WEIGHTS).exists():
            weights.load(self._trainer.model, self._restored.folder / _WEIGHTS)
        else:
            proceed()

    def load_state(self, proceed: Any) -> None:
        """Restore the callbacks in place, and the best checkpoint so far."""
        if self._restored is None:
            proceed()
            return
        trainer = self._trainer
        state = self._restored.state
        trainer.state.global_step = self._step_to_resume
        for callback, attributes in zip(self._stateful_callbacks(), state["callbacks"]):
            vars(callback).update(attributes)
        if state["best"]:
            best = Path(trainer.args.output_dir, Path(state["best"]).name)
            trainer.state.best_model_checkpoint = str(best)
            if trainer.is_world_process_zero():
                self._restored.put_back_best(best)
            self._context.group.share(best)

    def load_optimizer(self, proceed: Any) -> None:
        trainer = self._trainer
        parts = ([trainer.optimizer], [trainer.lr_scheduler])
        self._fresh_settings = optimizers.read(*parts)
        proceed()
        if self._restored is None:
            return
        state = self._restored.state
        optimizers.keep_changes(*parts, state["settings"], self._fresh_settings)
        scheduler = trainer.lr_scheduler
        if isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):  # it may have a new length
            scheduler.last_epoch += self._step_to_resume - state["step"]
            for group, rate, factor in zip(
                trainer.optimizer.param_groups, scheduler.base_lrs, scheduler.lr_lambdas
            ):
                group["lr"] = rate * factor(scheduler.last_epoch)

    def begin(self, proceed: Any) -> Any:
        trainer = self._trainer
        trainer.state.num_train_epochs = self._epochs
        if not self._fresh_settings:
            self._fresh_settings = optimizers.read([trainer.optimizer], [trainer.lr_scheduler])
        control = proceed()
        if restored := self._restored:
            added = self._step_to_resume - restored.state["step"]
            self._context.reporter.restore(restored.reports, trainer.model, steps_added=added)
            if restored.own_state and not added:
                vars(trainer).update(restored.state["sums"])
                if hasattr(trainer, "_tr_loss"):
                    trainer._tr_loss += restored.own_state["loss"]
        return control

    # Saving.

    def end_epoch(self, proceed: Any) -> Any:
        self._is_epoch_over = True
        return proceed()

    def end_step_or_epoch(self, proceed: Any) -> None:
        """Save once a step or an epoch has been logged and evaluated, if that is due."""
        proceed()
        trainer = self._trainer
        is_stopping = trainer.control.should_training_stop
        if self._is_epoch_over:
            self._is_epoch_over = False
            if self._checkpoints.is_due(has_ended=is_stopping):
                self._save(has_ended=is_stopping)
            return
        is_last_of_epoch = is_stopping or trainer.state.global_step % self._steps_per_epoch == 0
        if not is_last_of_epoch and self._checkpoints.is_due_after_step():
            self._save(has_ended=False)

    def _save(self, *, has_ended: bool) -> None:
        trainer = self._trainer
        step = trainer.state.global_step
        was_stopped = has_ended and step < trainer.state.max_steps
        state = {
            "step": step,
            "steps_per_epoch": self._steps_per_epoch,
            "was_stopped": was_stopped,
            "best": trainer.state.best_model_checkpoint,
            "settings": self._fresh_settings,
            "callbacks": [
                each.state().get("attributes", {}) for each in self._stateful_callbacks()
            ],
            "sums": {name: getattr(trainer, name) for name in _SUMS if hasattr(trainer, name)},
        }
        rounded = math.ceil if has_ended and not was_stopped else math.floor
        self._checkpoints.save(
            self._write,
            state,
            {"loss": float(getattr(trainer, "_tr_loss", 0.0))},
            best=state["best"],
            epoch=rounded(trainer.state.epoch or 0),
            has_ended=has_ended,
        )

    def _write(self, folder: Path) -> None:
        trainer = self._trainer
        (folder / f"{_FOLDER}{trainer.state.global_step}").mkdir(exist_ok=True)
        arguments = {
            "output_dir": str(folder),
            "push_to_hub": False,
            "save_on_each_node": False,
            "save_only_model": False,
            "save_strategy": "no",  # any other looks for the best checkpoint, behind a barrier
            "save_total_limit": None,
        }
        with _changed(trainer.args, **arguments), _changed(self, _writing=folder):
            trainer._save_checkpoint(trainer.model_wrapped, None)
        for file in folder.glob("*/training_args.bin"):  # it may hold a token
            file.unlink(missing_ok=True)

    def save_weights(self, proceed: Any) -> None:
        if self._writing is None or weights.are_sharded(self._trainer):
            proceed()
        elif self._trainer.is_world_process_zero():
            weights.save(self._trainer.model, self._writing / _WEIGHTS)

    def _stateful_callbacks(self) -> list[Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return [each for each in callbacks if hasattr(each, "from_state")]


@contextlib.contextmanager
def _changed(owner: Any, **attributes: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in attributes}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        vars(owner).update(before)
