"""Lets every worker load what `save_model` has written, which only the chief does.

The code may call it in the chief alone, so the chief never waits. It leaves a note in the group's
store, for which the others do. A pod that then lacks the model saves its own.
"""

from __future__ import annotations

import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

import torch.distributed as dist

from ....patching import replaces
from ....saved_files import SavedFiles
from ..context import Context
from ..group import CHIEF, stamp
from . import weights


def install(context: Context, module: Any) -> None:
    job = context.job
    rank = context.group.rank
    saved_files = SavedFiles(job.launch.attempt_name)
    numbers = itertools.count()

    def save_own(trainer: Any, folder: Path) -> None:
        before, trainer.args.save_on_each_node = trainer.args.save_on_each_node, True
        try:
            with saved_files.replacing(str(folder)) as staged:
                trainer._save(staged)
        finally:
            trainer.args.save_on_each_node = before

    @replaces(module.Trainer, "save_model")
    def save_model(original: Any, trainer: Any, output_dir: Any = None, *a: Any, **k: Any) -> None:
        original(trainer, output_dir, *a, **k)
        is_internal = any(a) or k.get("_internal_call")
        if is_internal or not context.group.is_whole or weights.are_sharded(trainer):
            return
        folder = Path(trainer.args.output_dir if output_dir is None else output_dir).absolute()
        key = f"mltrain-saved-{next(numbers)}-"
        store = dist.distributed_c10d._get_default_store()
        with contextlib.suppress(dist.DistError):  # the store ends with the chief
            if job.local_rank:
                store.wait([f"{key}{rank - job.local_rank}"])
                return
            if rank != CHIEF and store.get(f"{key}{CHIEF}").decode() != _describe(folder):
                save_own(trainer, folder)
            store.set(f"{key}{rank}", _describe(folder))


def _describe(folder: Path) -> str:
    return json.dumps([stamp(each) for each in sorted(folder.glob("*.safetensors"))])
