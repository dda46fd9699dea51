"""Gives each trial of a local search its own `version_N`, and its own folder of checkpoints."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any

from .....job import Job
from ....patching import replaces
from .. import folders


def number_versions(job: Job, package: Any) -> None:
    """Keep trials that start together from finding the same number free."""

    def next_version(original: Any, logger: Any) -> int:
        version: int = original(logger)
        while not folders.claim(job, f"{logger.save_dir}/{logger.name}/version_{version}"):
            version += 1
        return version

    loggers = import_module(f"{package.__name__}.loggers")
    for kind in (loggers.CSVLogger, loggers.TensorBoardLogger):
        if "_get_next_version" in vars(kind):
            replaces(kind, "_get_next_version")(next_version)


def separate_checkpoints(job: Job, package: Any) -> None:
    connectors = import_module(f"{package.__name__}.trainer.connectors.checkpoint_connector")
    moved: set[Path] = set()  # the folders that another trial has

    @replaces(package.callbacks.ModelCheckpoint, "setup")
    def setup(original: Any, callback: Any, trainer: Any, pl_module: Any, stage: str) -> None:
        original(callback, trainer, pl_module, stage)
        if stage == "fit":
            named = str(callback.dirpath)
            callback.dirpath = folders.own(job, named)
            if callback.dirpath != named:
                moved.add(Path(named).resolve())

    def load(original: Any, owner: Any, path: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Load this trial's file, where the code has typed the path of the other's."""
        if isinstance(path, (str, Path)) and Path(path).parent.resolve() in moved:
            own = Path(path).parent / job.launch.run / Path(path).name
            path = str(own) if own.exists() else path
        return original(owner, path, *args, **kwargs)

    replaces(import_module(f"{package.__name__}.core.module"), "_load_from_checkpoint")(load)
    replaces(connectors._CheckpointConnector, "resume_start")(load)
