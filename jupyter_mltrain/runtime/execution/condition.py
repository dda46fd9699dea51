"""A step's `--when` and `--for-each`. They run as a small job before it, which holds no GPU."""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ...errors import Error
from .. import frameworks
from ..job import Job
from ..masking import Masker
from ..values import pack
from ..values.blobs import Blobs
from .summaries import summary

# The names that its code assigns.
HOLDS = "_mltrain_holds"
ITEMS = "_mltrain_items"
# Only where the items are a set that is built here: its order in the notebook, or else None.
SET_ORDER = "_mltrain_set_order"
MOST_ITEMS = 1000


def answer(name: str, namespace: dict[str, Any], blobs: Blobs, mask: Masker) -> dict[str, Any]:
    """Return whether the step is to run, and its items. `name` is what the step calls an item."""
    items = []
    seen = collections.Counter[str]()
    values = _as_items(namespace.get(ITEMS, ()))
    if SET_ORDER in namespace:
        values = _in_notebooks_order(values, namespace[SET_ORDER])
    for item in values:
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


def _in_notebooks_order(items: list[Any], order: list[Any] | None) -> list[Any]:
    """Give the items of a set the order that it has in the notebook, or say that it is unknown."""
    if order is not None and set(order) == set(items):  # `--set` may have changed them
        return order
    if Job.current and len(items) > 1 and any(isinstance(item, (str, tuple)) for item in items):
        Job.current.finding(
            "set-order",
            "`--for-each` builds a set, and a set of text has another order in each process. The "
            "results are not in the order that the same set has in the notebook.",
            "Put `sorted(…)` around it, or assign the set to a variable in an earlier step.",
        )
    return items


def _as_items(values: Any) -> list[Any]:
    """Return the value of `--for-each` as a list, or raise."""
    if isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable):
        message = f"`--for-each` needs a list, and was given a {type(values).__name__}."
        raise Error("bad-option", message, "Give it a list, a range or an array.")
    items = list(itertools.islice(values, MOST_ITEMS + 1))
    if len(items) > MOST_ITEMS:
        message = f"`--for-each` has more than {MOST_ITEMS:,} items."
        raise Error(
            "too-large", message, "Use fewer items, and loop over several values inside each."
        )
    return items
