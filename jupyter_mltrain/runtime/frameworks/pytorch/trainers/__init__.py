"""Code that distributes itself: by hand, or with Accelerate, Lightning or transformers.

Each library is adapted once the code imports it. Only its classes are changed, so the trainers
that go back to the notebook hold nothing of ours.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch.distributed

from .....errors import describe
from ....job import Job
from ...patching import replaces_everywhere
from . import accelerate, lightning, transformers
from .context import Context
from .imports import after_import
from .input_watch import InputWatch
from .transformers import pretrained
from .weight_watch import WeightWatch

_Adapter = Callable[[Context, Any], None]
_ADAPTERS: dict[str, _Adapter] = {
    "accelerate": accelerate.install,
    "lightning.fabric": lightning.install_fabric,
    "lightning.pytorch": lightning.install_trainer,
    "lightning_fabric": lightning.install_fabric,
    "pytorch_lightning": lightning.install_trainer,
    "transformers.training_args": transformers.install_arguments,
    "transformers.trainer": transformers.install_trainer,
    **dict.fromkeys(pretrained.MODULES, pretrained.install),
}


def install(job: Job) -> None:
    """Adapt the libraries that are imported from now on, and watch workers that join a group."""
    context = Context(job)
    for module, adapter in _ADAPTERS.items():
        after_import(module, functools.partial(_adapt, context, adapter))
    if job.replica.world_size > 1 and torch.distributed.is_available():
        _watch_once_joined(job)


def _adapt(context: Context, adapter: _Adapter, module: Any) -> None:
    try:
        adapter(context, module)
    except (AttributeError, ImportError) as error:
        context.job.finding(
            "unsupported-version",
            f"This version of `{module.__name__}` is not supported. Training may ignore the other "
            f"workers, and may lack curves and checkpoints. The cause: {describe(error)}",
            "Use Lightning 2.6, Accelerate 1.16 or transformers 5.27, which are tested.",
        )


def _watch_once_joined(job: Job) -> None:
    @functools.cache
    def start_watching() -> None:
        inputs = InputWatch(job)
        WeightWatch(job, on_step=inputs.count_step)

    @replaces_everywhere(torch.distributed.init_process_group)
    def init_process_group(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        start_watching()
        return result
