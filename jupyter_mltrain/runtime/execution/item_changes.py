"""Fails an item of `--for-each` that has changed an input which the other items will not see."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Mapping
from typing import Any

from ...errors import Error

# These classes of pandas cannot be changed, but remember what they have worked out.
_READ_ONLY = ("GroupBy", "Resampler", "Rolling", "Expanding", "Window", "Index")


class ItemChanges:
    """Tells real changes from the traces that reading leaves. It is made before the code runs."""

    def __init__(self, unchangeable: list[str], namespace: Mapping[str, Any]) -> None:
        self._inputs = {name: namespace[name] for name in unchangeable if name in namespace}
        self._weights = {name: _weights_of(value) for name, value in self._inputs.items()}

    def check(self, changed: Container[str]) -> None:
        """Raise if any input has really changed. `changed` has those that pickle differently."""
        lost = [name for name in self._inputs if name in changed and not self._was_only_read(name)]
        if not lost:
            return
        names = ", ".join(f"`{name}`" for name in lost)
        raise Error(
            "changed-in-loop",
            f"The step changed {names} in place. Each item has its own copy, so the result would "
            "differ from that of a loop.",
            "With `--parallel 1`, each item takes over what the one before it has changed, except "
            "the items themselves. Or make the value inside the step. If the change does not "
            "matter, name the step's results with `--out`.",
        )

    def _was_only_read(self, name: str) -> bool:
        value = self._inputs[name]
        if self._weights[name] is not None:  # `predict` and `evaluate` leave traces in a model
            return _weights_of(value) == self._weights[name]
        kind = type(value)
        return kind.__module__.startswith("pandas") and kind.__name__.endswith(_READ_ONLY)


def _weights_of(value: Any) -> str | None:
    """Return a digest of a model's weights, or None for a value that has no `get_weights`."""
    if not hasattr(type(value), "get_weights"):
        return None
    digest = hashlib.sha256()
    try:
        for array in value.get_weights():
            digest.update(array.tobytes())
    except Exception:  # the user's own class may mean anything by it
        return None
    return digest.hexdigest()
