"""Lightning, under either of its names: its `Trainer` and its `Fabric` use the job's workers."""

from __future__ import annotations

from typing import Any

from ....patching import replaces
from ..context import Context
from . import devices, folders, metrics, resume


def install_trainer(context: Context, package: Any) -> None:
    """Adapt `lightning.pytorch` or `pytorch_lightning`."""
    devices.install_trainer(context, package)
    metrics.install(context, package)
    resume.install(context, package)
    if context.job.launch.search_scratch:
        folders.number_versions(context.job, package)
        folders.separate_checkpoints(context.job, package)


def install_fabric(context: Context, package: Any) -> None:
    """Adapt `lightning.fabric` or `lightning_fabric`."""
    devices.install_fabric(context, package)
    if context.job.launch.search_scratch:
        folders.number_versions(context.job, package)

    @replaces(package.Fabric, "log_dict")
    def log_dict(original: Any, fabric: Any, metrics: Any, step: int | None = None) -> None:
        original(fabric, metrics, step)
        context.reporter.log_by_hand(metrics, step)
