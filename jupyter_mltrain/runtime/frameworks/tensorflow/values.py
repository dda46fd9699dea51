"""Moves TensorFlow's values and its seed between processes."""

from __future__ import annotations

from typing import Any

from ...values.support import Generator, Pickling, Updating, ValueSupport
from . import contents, seeds, tensors, trackables


class TensorFlowValues(ValueSupport):
    """Moves tensors, variables, datasets, checkpoints and the global seed."""

    def reduce(self, dump: Pickling, value: Any) -> Any:
        reduced = tensors.reduce(dump, value)
        return trackables.reduce(dump, value) if reduced is NotImplemented else reduced

    def update_in_place(self, update: Updating, original: Any, copy: Any) -> Any:
        if tensors.is_constant(copy):
            return copy if original is None else original
        if tensors.is_variable(copy):
            if original is None:
                return copy
            update.writes.append(lambda: original.assign(copy))
            update.variable_keys[copy._unique_id] = original._unique_id
            return original
        if trackables.is_proxy(copy):
            return trackables.adopt_contents(update, copy)
        return NotImplemented

    def contents(self, value: Any) -> Any:
        return contents.of(value)

    def capture_state(self) -> dict[str, Any]:
        state = seeds.capture()
        return {"tensorflow": state} if state else {}

    def generator(self) -> Generator | None:
        state = seeds.capture()
        # An operation in a graph takes its seed from the graph, and leaves this state as it is.
        return Generator("tensorflow", state, is_seeded=True, shows_draws=False) if state else None

    def restore_state(self, state: dict[str, Any]) -> None:
        if "tensorflow" in state:
            seed, operation_seeds = state["tensorflow"]
            seeds.restore(seed, operation_seeds)
