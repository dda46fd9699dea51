"""Moves Keras's objects and its global settings between processes."""

from __future__ import annotations

import sys
from typing import Any

from ...values.support import Pickling, Registration, ValueSupport
from . import objects

_GLOBAL_STATE = "keras.src.backend.common.global_state"  # only Keras 3 has it
_LAYER_NAMES = "object_name_uids"


class KerasValues(ValueSupport):
    """Moves models and their parts, the precision and the counters of layer names."""

    def reduce(self, dump: Pickling, value: Any) -> Any:
        # Our reducers follow an optimizer's weights by TensorFlow's keys for them. With another
        # back end they would lose them, so Keras's own pickling is used.
        if "tensorflow" not in sys.modules:
            return NotImplemented
        reduced = NotImplemented
        if "keras" in sys.modules:
            reduced = objects.reduce(dump, value)
        if reduced is NotImplemented and "tf_keras" in sys.modules:
            from .on_tensorflow import legacy_models

            reduced = legacy_models.reduce(value)
        if reduced is not NotImplemented:
            dump.starts_framework = True
        return reduced

    def registered(self) -> dict[Any, Registration]:
        names = objects.registered()
        return {definition: (objects.register, name) for definition, name in names.items()}

    def looked_up_by(self, words: set[str]) -> list[Any]:
        return list(objects.registered()) if "load_model" in words else []

    def capture_state(self) -> dict[str, Any]:
        if _GLOBAL_STATE not in sys.modules:
            return {}
        config = sys.modules["keras"].config
        names = sys.modules[_GLOBAL_STATE].get_global_attribute(_LAYER_NAMES)
        return {"keras": (config.floatx(), config.dtype_policy().name, names)}

    def restore_state(self, state: dict[str, Any]) -> None:
        if "keras" not in state or _GLOBAL_STATE not in sys.modules:
            return
        floatx, policy, names = state["keras"]
        config = sys.modules["keras"].config
        config.set_floatx(floatx)
        if policy != config.dtype_policy().name:
            config.set_dtype_policy(policy)
        sys.modules[_GLOBAL_STATE].set_global_attribute(_LAYER_NAMES, names)
