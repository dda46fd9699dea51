"""Has the user's hooks travel, without those that belong to a job's processes."""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping
from typing import Any

from torch.utils.hooks import RemovableHandle

from ...values.support import Pickling

# The modules whose hooks make processes work together.
_OURS = __name__.partition(".pytorch")[0]
_SHARDING = ("torch.distributed.fsdp", "torch.distributed.tensor", "torch.distributed._composable")


def reduce_table(dump: Pickling, table: Any) -> Any:
    """Reduce an `OrderedDict`, in which PyTorch keeps hooks by their ids, to the user's."""
    if type(table) is not collections.OrderedDict or type(next(iter(table), None)) is not int:
        return NotImplemented
    return collections.OrderedDict, (), vars(table) or None, None, iter(of_the_user(table).items())


def of_the_user(table: Mapping[Any, Any]) -> dict[Any, Any]:
    of_the_job = (_OURS, *_SHARDING)
    return {key: hook for key, hook in table.items() if not _origin(hook).startswith(of_the_job)}


def is_for_sharding(hook: Any) -> bool:
    return _origin(hook).startswith(_SHARDING)


def _origin(hook: Any) -> str:
    """Return the name of the module that a hook's code is in."""
    if not callable(hook):
        return ""
    function = hook.func if type(hook) is functools.partial else hook
    function = getattr(function, "__func__", function)
    # A wrapper may have taken the `__module__` of what it wraps.
    module = getattr(function, "__globals__", {}).get("__name__")
    return str(module or getattr(function, "__module__", ""))


def keep_ids(dump: Pickling, attributes: Mapping[str, Any]) -> None:
    """Have the receiver number its hooks after those in these attributes.

    Each process counts from 0, so a new hook would otherwise take the place of one that arrived.
    """
    tables = [
        of_the_user(table)
        for name, table in attributes.items()
        if name.endswith("_hooks") and isinstance(table, dict) and table
    ]
    ids = [key for table in tables for key in table if type(key) is int]
    if ids:
        dump.postpone(_count_from, RemovableHandle, max(ids) + 1)


def _count_from(handle_class: Any, first_id: int) -> None:
    handle_class.next_id = max(handle_class.next_id, first_id)
