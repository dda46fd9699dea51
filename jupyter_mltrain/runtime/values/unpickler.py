"""The unpickler that every stored value goes through. It knows where our names have moved."""

from __future__ import annotations

import pickle
from typing import Any

_PACKAGE = "jupyter_mltrain."

# Pickles name classes and functions by path. A key is a path in what an earlier release stored,
# either of a module or of one name in it. Its value is the module to look in.
_MOVED = {
    "api.applying.apply": "api.apply",
    "api.composing": "api.steps",
    "api.declaring": "pipelines.declarations",
    "api.outputs": "monitor.outputs",
    "api.run.get": "api.lookup",
    "api.run.runs": "api.lookup",
    "api.schedules": "submit.schedules",
    "api.submit": "api.jobs",
    "runtime.frameworks.pytorch.tensors._same": "runtime.frameworks.pytorch.reducing",
    "runtime.values.datasets": "runtime.frameworks.tensorflow.datasets",
    "runtime.values.keras_objects": "runtime.frameworks.keras.objects",
    "runtime.values.legacy_keras": "runtime.frameworks.keras.on_tensorflow.legacy_models",
    "runtime.values.pickler._fill_class": "runtime.values.classes",
    "runtime.values.tensors": "runtime.frameworks.tensorflow.tensors",
    "runtime.values.torch_values": "runtime.frameworks.pytorch.tensors",
    "runtime.values.torch_values._same": "runtime.frameworks.pytorch.reducing",
    "spec.cron": "config.cron",
    "spec.values": "config.parsers",
    "store.folder": "records.folder",
    "store.home": "records.home",
    "store.series": "records.series",
    "store.snapshot": "records.snapshot",
    "store.snapshot.Failure": "runtime.events",
    "store.snapshot.Finding": "runtime.events",
    "store.snapshot.Progress": "runtime.events",
    "store.snapshot.Status": "runtime.events",
}


class Unpickler(pickle.Unpickler):
    """Loads a pickle, and finds each name of ours in the module that holds it today."""

    def persistent_load(self, rebuilt: Any) -> Any:
        """Return a set that has been rebuilt in its order. See `pickler.OrderedDump`."""
        return rebuilt

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_PACKAGE):
            path = module.removeprefix(_PACKAGE)
            moved_module = _MOVED.get(path, path)
            module = _PACKAGE + _MOVED.get(f"{path}.{name}", moved_module)
        return super().find_class(module, name)
