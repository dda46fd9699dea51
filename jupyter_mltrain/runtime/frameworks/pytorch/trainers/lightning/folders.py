"""Gives each trial of a local search its own `version_N`, and its own folder of checkpoints."""

from __future__ import annotations

from importlib import import_module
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
    @replaces(package.callbacks.ModelCheckpoint, "setup")
    def setup(original: Any, callback: Any, trainer: Any, pl_module: Any, stage: str) -> None:
        original(callback, trainer, pl_module, stage)
        if stage == "fit":
            callback.dirpath = folders.own(job, str(callback.dirpath))
