"""The `Trainer` of transformers, with or without PEFT. Accelerate joins its workers."""

from __future__ import annotations

from typing import Any

from ....patching import replaces
from ..context import Context
from . import devices, folders, loss, padding, reporting, resume, saving


def install_arguments(context: Context, module: Any) -> None:
    """Adapt `transformers.training_args`, which code can use before it imports `Trainer`."""

    @replaces(module.TrainingArguments, "__post_init__")
    def post_init(original: Any, arguments: Any) -> None:
        original(arguments)
        context.note_set_up(arguments)


def install_trainer(context: Context, module: Any) -> None:
    """Adapt `transformers.trainer`. Each part wraps the ones before it."""
    if context.distributes:
        loss.install(module)
        padding.install(context, module)
        saving.install(context, module)
    reporting.install(context, module)
    resume.install(context, module)
    if context.job.launch.search_scratch:
        folders.install(context.job, module)
    devices.install(context, module)
