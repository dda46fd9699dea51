"""Saves the epochs of Lightning's `fit`, and goes on from the last in a retry or a resumed run."""

from __future__ import annotations

import os
import random
import re
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from ....patching import replaces
from .. import identity, optimizers
from ..checkpoints import UNLIMITED, Checkpoint, Checkpoints
from ..context import Context
from .metrics import data_of

_FILE = "lightning.ckpt"
_NOT_SETTINGS = re.compile("^_|^training$|epoch|workers")


def install(context: Context, package: Any) -> None:
    connectors = import_module(f"{package.__name__}.trainer.connectors.checkpoint_connector")
    loop_class = package.loops._FitLoop
    running: dict[int, _Fit] = {}  # by the id of its trainer

    @replaces(package.Trainer, "_fit_impl")
    def fit(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if any(finder._early_exit for finder in _finders(package, trainer)):  # of a `Tuner`
            with context.reporter.muted():
                return original(trainer, *args, **kwargs)
        running[id(trainer)] = _Fit(context, package, trainer)
        try:
            result = original(trainer, *args, **kwargs)
        finally:
            del running[id(trainer)]
            context.reporter.end_fit(trainer.global_step, trainer.current_epoch)
        _share_checkpoints(context, trainer)
        return result

    @replaces(package.Trainer, "save_checkpoint")
    def save_checkpoint(
        original: Any, trainer: Any, filepath: Any, *args: Any, **more: Any
    ) -> None:
        original(trainer, filepath, *args, **more)
        if id(trainer) not in running:
            _share(context, trainer, [filepath if isinstance(filepath, (str, Path)) else None])

    def passes_to_fit(owner: Any, name: str, method: Any) -> None:
        @replaces(owner, name)
        def call(original: Any, part: Any, *args: Any, **kwargs: Any) -> Any:
            if this_fit := running.get(id(part.trainer)):
                return method(this_fit, original, part, *args, **kwargs)
            return original(part, *args, **kwargs)

    passes_to_fit(connectors._CheckpointConnector, "_restore_modules_and_callbacks", _Fit.load)
    passes_to_fit(connectors._CheckpointConnector, "restore_training_state", _Fit.load_optimizers)
    passes_to_fit(loop_class, "run", _Fit.run)
    passes_to_fit(loop_class, "on_advance_start", _Fit.begin_epoch)
    passes_to_fit(loop_class, "on_advance_end", _Fit.end_epoch)


class _Fit:
    """One call of `fit`. Each public method stands in for one of Lightning's, which it is given."""

    def __init__(self, context: Context, package: Any, trainer: Any) -> None:
        self._context = context
        self._package = package
        self._trainer = trainer
        self._checkpoints: Checkpoints | None = None
        self._restored: Checkpoint | None = None  # until the next epoch begins
        self._given_path: Any = None  # the code's own `ckpt_path`
        self._fresh_settings: optimizers.Settings = []
        self._has_begun = False

    # Going on.

    def load(
        self, original: Any, connector: Any, path: Any = None, *args: Any, **more: Any
    ) -> None:
        """Load the model and the callbacks from our checkpoint, if there is one."""
        if not self._has_begun and self._can_save():
            self._checkpoints = self._identify()
            self._restored = self._checkpoints.find()
        if self._has_begun or self._restored is None:
            original(connector, path, *args, **more)
            return
        self._given_path = path
        has_choice = args or "weights_only" in more  # ours holds the code's own objects
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The dirpath has changed")
            original(connector, self._restored.folder / _FILE, *([False] if has_choice else []))
        self._restore_best(self._restored)

    def _can_save(self) -> bool:
        trainer = self._trainer
        is_whole = trainer.world_size == self._context.group.size
        return is_whole and not (trainer.fast_dev_run or _finders(self._package, trainer))

    def _identify(self) -> Checkpoints:
        """Name this fit, and give it the epochs that `resume` asks for."""
        trainer = self._trainer
        if epochs := self._context.fits.epochs_to_resume_with():
            trainer.fit_loop.max_epochs = epochs
            trainer.fit_loop.epoch_loop.max_steps = -1
        model = trainer.lightning_module
        given = {"max_steps": trainer.max_steps, "seed": int(os.getenv("PL_GLOBAL_SEED", "0"))}
        for owner in (trainer.datamodule, model):
            if owner is not None:
                given |= {**vars(owner), **owner.hparams}
        settings = {
            name: value
            for name, value in identity.of_settings(given).items()
            if not _NOT_SETTINGS.search(name)
        }
        source = trainer.fit_loop._data_source
        sample = identity.of_held_rows if source.is_module() else identity.of_rows
        data = [type(model).__name__, sample(source.instance)]
        epochs = trainer.max_epochs if trainer.max_epochs >= 0 else UNLIMITED
        return Checkpoints(self._context, model.parameters(), data, settings, int(epochs))

    def _restore_best(self, restored: Checkpoint) -> None:
        """Put the best checkpoint so far in this run's folder, which may be a new `version_N`."""
        callback = self._trainer.checkpoint_callback
        earlier, score = restored.state["best"]
        if not earlier or not getattr(callback, "dirpath", None) or "://" in earlier:
            return
        path = Path(callback.dirpath, Path(earlier).name)
        if self._trainer.is_global_zero:
            restored.put_back_best(path)
        callback.best_model_path = str(path)
        if str(path) != earlier and score is not None:
            callback.best_model_score = callback.kth_value = score
            callback.best_k_models = {str(path): score}
            callback.kth_best_model_path = str(path)

    def load_optimizers(self, original: Any, connector: Any) -> None:
        if self._has_begun:
            original(connector)
            return
        self._has_begun = True
        trainer = self._trainer
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        self._fresh_settings = optimizers.read(trainer.optimizers, schedulers)
        original(connector)
        validation = data_of(trainer.fit_loop.epoch_loop.val_loop)
        self._context.reporter.begin_fit(trainer.global_step, trainer.current_epoch, validation)
        if restored := self._restored:
            earlier = restored.state["settings"]
            optimizers.keep_changes(trainer.optimizers, schedulers, earlier, self._fresh_settings)
            self._context.reporter.restore(restored.reports, trainer.lightning_module)
            trainer._logger_connector._callback_metrics.update(restored.state["metrics"])
            trainer.should_stop = restored.state["should_stop"]
            connector._ckpt_path = self._given_path

    def run(self, original: Any, loop: Any) -> None:
        """Run the epochs. If none is left, the code's `on_train_end` still has its effect."""
        if self._restored is None:
            original(loop)
            return
        # The checkpoint is from between two epochs, so no loop has anything to catch up on.
        for each in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
            each.on_iteration_done()
        self._trainer._logger_connector._callback_metrics.update(self._restored.state["metrics"])
        if not self._has_ended():
            original(loop)
            return
        loop.setup_data()
        loop.on_run_start()
        _set_random_state(self._restored.own_state, loop)
        loop.on_run_end()

    def begin_epoch(self, original: Any, loop: Any) -> None:
        if self._restored:
            _set_random_state(self._restored.own_state, loop)
            self._restored = None
        original(loop)

    # Saving.

    def _has_ended(self) -> bool:
        trainer = self._trainer
        if trainer.should_stop and trainer.fit_loop._can_stop_early:
            return True
        is_at_last_step = 0 <= trainer.max_steps <= trainer.global_step
        return bool(is_at_last_step or 0 <= trainer.max_epochs <= trainer.current_epoch)

    def end_epoch(self, original: Any, loop: Any) -> None:
        original(loop)
        trainer = self._trainer
        has_ended = self._has_ended()
        if not (self._checkpoints and self._checkpoints.is_due(has_ended=has_ended)):
            return
        best = getattr(trainer.checkpoint_callback, "best_model_path", None)
        score = getattr(trainer.checkpoint_callback, "best_model_score", None)
        metrics = trainer._logger_connector._callback_metrics
        state = {
            "best": (best, None if score is None else score.cpu()),
            "settings": self._fresh_settings,
            "metrics": {name: torch.as_tensor(value).cpu() for name, value in metrics.items()},
            "should_stop": trainer.should_stop,
        }
        self._checkpoints.save(
            self._write,
            state,
            _random_state(loop),
            best=best,
            epoch=trainer.current_epoch,
            has_ended=has_ended,
        )

    def _write(self, folder: Path) -> None:
        """Save as `save_checkpoint` does, without its barrier, which a failure would not reach."""
        strategy = self._trainer.strategy
        checkpoint = self._trainer._checkpoint_connector.dump_checkpoint(False)
        if type(strategy).save_checkpoint is not self._package.strategies.Strategy.save_checkpoint:
            strategy.save_checkpoint(checkpoint, folder / _FILE)  # it has shards
        elif strategy.is_global_zero:
            torch.save(checkpoint, folder / _FILE)


def _finders(package: Any, trainer: Any) -> list[Any]:
    """List the callbacks that try some steps and then undo them."""
    kinds = (package.callbacks.LearningRateFinder, package.callbacks.BatchSizeFinder)
    return [callback for callback in trainer.callbacks if isinstance(callback, kinds)]


def _share_checkpoints(context: Context, trainer: Any) -> None:
    """Give every pod the files that `ckpt_path="best"` and `"last"` are about to name."""
    names = ("best_model_path", "last_model_path")
    paths = [getattr(each, name, "") for each in trainer.checkpoint_callbacks for name in names]
    _share(context, trainer, paths)


def _share(context: Context, trainer: Any, paths: list[Any]) -> None:
    if trainer.world_size != context.group.size or not context.group.is_whole:
        return
    for path in context.group.broadcast(paths):
        if path and "://" not in str(path):
            context.group.share(Path(path))


def _generators(loop: Any) -> list[Any]:
    """List the generators with which the code's loaders shuffle, where they have their own."""
    loaders = loop._combined_loader.flattened
    owners = [*loaders, *(getattr(loader, "sampler", None) for loader in loaders)]
    generators = (getattr(owner, "generator", None) for owner in owners)
    return [each for each in generators if isinstance(each, torch.Generator)]


def _random_state(loop: Any) -> dict[str, Any]:
    return {
        "python": random.getstate(),
        "numpy": sys.modules["numpy"].random.get_state() if "numpy" in sys.modules else None,
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        "loaders": [generator.get_state() for generator in _generators(loop)],
    }


def _set_random_state(state: dict[str, Any], loop: Any) -> None:
    if not state:
        return
    random.setstate(state["python"])
    if state["numpy"] is not None:
        import_module("numpy").random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
    for generator, saved in zip(_generators(loop), state["loaders"]):
        generator.set_state(saved)
