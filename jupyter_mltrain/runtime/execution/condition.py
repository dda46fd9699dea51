"""A step's `--when` and `--for-each`. They run as a small job before it, which holds no GPU."""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ...errors import Error
from .. import frameworks
from ..masking import Masker
from ..values import pack
from ..values.blobs import Blobs
from .summaries import summary

# The two names that its code assigns.
HOLDS = "_mltrain_holds"
ITEMS = "_mltrain_items"
MOST_ITEMS = 1000


def answer(name: str, namespace: dict[str, Any], blobs: Blobs, mask: Masker) -> dict[str, Any]:
    """Return whether the step is to run, and its items. `name` is what the step calls an item."""
    items = []
    seen = collections.Counter[str]()
    for item in _as_items(namespace.get(ITEMS, ())):
        groups = _store_item(name, item, namespace, blobs)
        identity = json.dumps(groups)
        seen[identity] += 1
        items.append(
            {"summary": summary(name, item, mask), "groups": groups, "repeat": seen[identity]}
        )
    return {"holds": namespace[HOLDS], "name": name, "items": items}


def _store_item(
    name: str, item: Any, namespace: dict[str, Any], blobs: Blobs
) -> list[dict[str, Any]]:
    """Store one item and return its groups. It is packed alone, so its digest is its own."""
    available = {**namespace, name: item}
    packing = pack.Packing({name: frozenset()}, namespace, available, frameworks.value_support())
    if name in packing.problems:
        message = f"An item of `--for-each` cannot be sent: {packing.problems[name]}."
        raise Error("cannot-travel", message, "List names or paths, and open them in the step.")
    return [pack.store(dump, blobs) for dump in packing.groups()]


def _as_items(values: Any) -> list[Any]:
    """Return the value of `--for-each` as a list, or raise."""
    if isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable):
        message = f"`--for-each` needs a list, and was given a {type(values).__name__}."
        raise Error("bad-option", message, "Give it a list, a range or an array.")
    items = list(itertools.islice(values, MOST_ITEMS + 1))
    if len(items) > MOST_ITEMS:
        message = f"`--for-each` has more than {MOST_ITEMS:,} items."
        raise Error("too-large", message, "Make each item a batch of several.")
    return items
