"""Makes patches between JSON values, which labextension/src/widget/patches.ts applies."""

from __future__ import annotations

from typing import Any

Patch = dict[str, Any]


def between(old: Any, new: Any) -> Patch:
    """Return the patch that turns `old` into `new`. A curve that has grown costs its new points."""
    if isinstance(old, dict) and isinstance(new, dict):
        return _between_dicts(old, new)
    if isinstance(old, list) and isinstance(new, list):
        return _between_lists(old, new)
    return {"value": new}


def _between_dicts(old: dict[str, Any], new: dict[str, Any]) -> Patch:
    changes = {
        key: between(old.get(key), value)
        for key, value in new.items()
        if key not in old or old[key] != value
    }
    if list(old) == list(new):
        return {"changes": changes}
    return {"changes": changes, "keys": list(new)}


def _between_lists(old: list[Any], new: list[Any]) -> Patch:
    changes = {}
    kept = 0
    for before, after in zip(old, new, strict=False):
        if before != after:
            if not isinstance(after, dict):
                break
            changes[str(kept)] = between(before, after)
        kept += 1
    return {"changes": changes, "kept": kept, "added": new[kept:]}
