"""Moves TensorFlow's values and its seed between processes."""

from __future__ import annotations

from typing import Any

from ...values.support import Pickling, Updating, ValueSupport
from . import seeds, tensors

_PROXIES = "tensorflow.python.trackable.data_structures"


class TensorFlowValues(ValueSupport):
    """Moves tensors, variables, datasets and the global seed."""

    def reduce(self, dump: Pickling, value: Any) -> Any:
        return tensors.reduce(dump, value)

    def update_in_place(self, update: Updating, original: Any, copy: Any) -> Any:
        if tensors.is_constant(copy):
            return copy if original is None else original
        if tensors.is_variable(copy):
            if original is None:
                return copy
            update.writes.append(lambda: original.assign(copy))
            update.variable_keys[copy._unique_id] = original._unique_id
            return original
        if type(copy).__module__ == _PROXIES and hasattr(copy, "__wrapped__"):
            copy.__wrapped__ = update.adopt(copy.__wrapped__)
            return copy
        return NotImplemented

    def capture_state(self) -> dict[str, Any]:
        state = seeds.capture()
        return {"tensorflow": state} if state else {}

    def restore_state(self, state: dict[str, Any]) -> None:
        if "tensorflow" in state:
            seed, operation_seeds = state["tensorflow"]
            seeds.restore(seed, operation_seeds)
