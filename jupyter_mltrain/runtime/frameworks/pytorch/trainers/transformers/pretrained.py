"""Lets every worker load what it has just given to `save_pretrained`.

In a group, a model writes its files only on rank 0. Adapters and tokenizers write theirs on every
rank, over those that another worker may be reading. So each worker now writes its own files aside.
"""

from __future__ import annotations

import contextlib
import inspect
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ....patching import replaces
from ....saved_files import SavedFiles
from .. import samples
from ..context import Context
from ..weight_watch import is_model_split

# Those whose classes have a `save_pretrained` of their own.
MODULES = (
    "peft.peft_model",
    "transformers.configuration_utils",
    "transformers.feature_extraction_utils",
    "transformers.image_processing_base",
    "transformers.modeling_utils",
    "transformers.processing_utils",
    "transformers.tokenization_utils_base",
)
_CARD = "README.md"


def install(context: Context, module: Any) -> None:
    if not context.distributes:
        return
    launch = context.job.launch
    saved_files = SavedFiles(launch.attempt_name)

    def save_pretrained(original: Any, owner: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(owner, *args, **kwargs)
        given = call.arguments["save_directory"]
        folder = Path(given).resolve()
        if folder.is_file() or _needs_one_writer(owner, call.arguments):
            return original(owner, *args, **kwargs)
        folder.mkdir(parents=True, exist_ok=True)
        # Files can be moved at once only within a volume.
        path = f"{folder}/" if folder.is_mount() else str(folder)
        with saved_files.replacing(path) as aside, _on_any_rank(owner):
            Path(aside).mkdir(exist_ok=True)
            if (folder / _CARD).is_file():  # PEFT adds to it
                shutil.copy(folder / _CARD, aside)
            call.arguments["save_directory"] = aside
            files = original(*call.args, **call.kwargs)
        if not isinstance(files, (list, tuple)):
            return files
        return type(files)(_moved(each, aside, given) for each in files)

    for kind in {each for each in vars(module).values() if isinstance(each, type)}:
        if kind.__module__ == module.__name__ and "save_pretrained" in vars(kind):
            replaces(kind, "save_pretrained")(save_pretrained)


def _moved(file: Any, aside: str, folder: Any) -> Any:
    """Return the path that a file has once it is in place."""
    if isinstance(file, str) and Path(file).is_relative_to(aside):
        return str(Path(folder, Path(file).relative_to(aside)))
    return file


def _needs_one_writer(owner: Any, arguments: dict[str, Any]) -> bool:
    """Tell whether the code has chosen who saves, or a worker has only a part of the model."""
    if not arguments.get("is_main_process", True) or arguments.get("push_to_hub"):
        return True
    if not isinstance(owner, torch.nn.Module):
        return False
    return is_model_split() or any(map(samples.is_shard, owner.parameters()))


@contextlib.contextmanager
def _on_any_rank(owner: Any) -> Iterator[None]:
    """Have a model go by the argument `is_main_process` alone, and not by its rank."""
    if not hasattr(type(owner), "should_save_on_this_rank"):
        yield
        return
    vars(owner)["should_save_on_this_rank"] = bool
    try:
        yield
    finally:
        del vars(owner)["should_save_on_this_rank"]
