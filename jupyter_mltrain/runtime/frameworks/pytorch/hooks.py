"""Keeps the hooks that arrive with a value from being replaced by those that are added later."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch.utils.hooks import RemovableHandle

from ...values.support import Pickling


def keep_ids(dump: Pickling, attributes: Mapping[str, Any]) -> None:
    """Have the receiver number its hooks after those in these attributes. Each counts from 0."""
    tables = [
        table
        for name, table in attributes.items()
        if name.endswith("_hooks") and isinstance(table, dict)
    ]
    ids = [key for table in tables for key in table if type(key) is int]
    if ids:
        dump.postpone(_count_from, RemovableHandle, max(ids) + 1)


def _count_from(handle_class: Any, first_id: int) -> None:
    handle_class.next_id = max(handle_class.next_id, first_id)
