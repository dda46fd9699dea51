"""Gives each trial of a local search its own `output_dir`, where the code names the same one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .....job import Job
from ....patching import replaces
from .. import folders


def install(job: Job, module: Any) -> None:
    @replaces(module.Trainer, "train")
    def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        _separate(job, trainer.args)
        return original(trainer, *args, **kwargs)

    @replaces(module.Trainer, "save_model")
    def save_model(original: Any, trainer: Any, output_dir: Any = None, *a: Any, **k: Any) -> Any:
        _separate(job, trainer.args)
        folder = Path(trainer.args.output_dir)
        if output_dir is None and folder.name == job.launch.run:
            job.finding(
                "output-folder-moved",
                f"Several trials use {folder.parent} as their `output_dir`. All but the first "
                "save their model in a subfolder that is named after the trial.",
                "Load the model from `trainer.args.output_dir`, and do not type the path again.",
            )
        return original(trainer, output_dir, *a, **k)


def _separate(job: Job, arguments: Any) -> None:
    arguments.output_dir = folders.own(job, str(arguments.output_dir))
    Path(arguments.output_dir).mkdir(parents=True, exist_ok=True)
