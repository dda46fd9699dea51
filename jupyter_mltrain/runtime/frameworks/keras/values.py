"""Moves Keras's objects and its global settings between processes."""

from __future__ import annotations

import sys
from typing import Any

from ...values.support import Pickling, Registration, Updating, ValueSupport
from . import backends, contents, objects

_GLOBAL_STATE = "keras.src.backend.common.global_state"  # only Keras 3 has it
_LAYER_NAMES = "object_name_uids"


class KerasValues(ValueSupport):
    """Moves models and their parts, the settings and the counters of layer names."""

    def __init__(self, receivers_backend: str | None) -> None:
        self._receivers_backend = receivers_backend
        self._has_keras_3 = backends.loaded() is not None
        self._archiver = None
        if self._has_keras_3 and receivers_backend and receivers_backend != backends.loaded():
            from .archives import Archiver

            self._archiver = Archiver(receivers_backend)

    def reduce(self, dump: Pickling, value: Any) -> Any:
        reduced = NotImplemented
        if self._archiver and not dump.for_comparison and objects.belongs_to_backend(value):
            reduced = self._archiver.reduce(value)
        elif self._has_keras_3:
            reduced = objects.reduce(dump, value)
        if reduced is NotImplemented and "tf_keras" in sys.modules:
            from .on_tensorflow import legacy_models

            reduced = legacy_models.reduce(value)
        if reduced is not NotImplemented:
            dump.starts_framework = True
        return reduced

    def update_in_place(self, update: Updating, original: Any, copy: Any) -> Any:
        if not self._has_keras_3:
            return NotImplemented
        from . import archives

        objects.note_update(update, original, copy)
        return archives.update_in_place(update, original, copy)

    def lasting_state(self, value: Any) -> dict[str, Any] | None:
        return objects.lasting_state(value) if self._has_keras_3 else None

    def contents(self, value: Any) -> Any:
        loaded = (sys.modules[name] for name in ("keras", "tf_keras") if name in sys.modules)
        found = (contents.of(value, keras) for keras in loaded)
        return next((each for each in found if each is not NotImplemented), NotImplemented)

    def registered(self) -> dict[Any, Registration]:
        names = objects.registered()
        return {definition: (objects.register, name) for definition, name in names.items()}

    def looked_up_by(self, words: set[str]) -> list[Any]:
        return list(objects.registered()) if "load_model" in words else []

    def capture_state(self) -> dict[str, Any]:
        if not self._has_keras_3:
            return {}
        config = sys.modules["keras"].config
        names = sys.modules[_GLOBAL_STATE].get_global_attribute(_LAYER_NAMES)
        return {
            "keras": (config.floatx(), config.dtype_policy().name, names),
            "keras-settings": (config.epsilon(), config.image_data_format()),
            backends.STATE_KEY: self._receivers_backend,
        }

    def settings(self) -> dict[str, Any]:
        state = self.capture_state()
        if not state:
            return {}
        floatx, policy, _ = state["keras"]
        return {"keras": (floatx, policy, state["keras-settings"])}

    def restore_state(self, state: dict[str, Any]) -> None:
        if "keras" not in state or not self._has_keras_3:
            return
        floatx, policy, names = state["keras"]
        config = sys.modules["keras"].config
        config.set_floatx(floatx)
        if policy != config.dtype_policy().name:
            config.set_dtype_policy(policy)
        sys.modules[_GLOBAL_STATE].set_global_attribute(_LAYER_NAMES, names)
        if "keras-settings" in state:
            epsilon, image_data_format = state["keras-settings"]
            config.set_epsilon(epsilon)
            config.set_image_data_format(image_data_format)
