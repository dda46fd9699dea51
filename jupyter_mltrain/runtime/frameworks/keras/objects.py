"""Pickles Keras 3 objects by their state, not in Keras's own archive format.

The archive rebuilds a model from its config, which loses notebook-defined layers, constructor
arguments and `history`. The price of going by state is a few private names, all in this file.
"""

from __future__ import annotations

import collections
import gc
import importlib
import sys
from typing import Any

from ....errors import Error
from ...values import loading
from ...values.support import Pickling, Updating
from . import backends

_REGISTRY = "keras.src.saving.object_registration"
_CONTAINERS = (collections.OrderedDict, dict, list, set)
_PROCESS_BOUND = (
    "train_function",
    "test_function",
    "predict_function",
    "_eval_epoch_iterator",
    "_jax_state",
    "_distribute_strategy",
    "_distribution_strategy",
)
_STOP_FLAGS = ("stop_predicting", "stop_evaluating")
_PER_CALL = {"_losses": list, "_loss_ids": set}
_OPEN_OUTPUTS: dict[str, type] = {"csv_file": type(None), "writer": type(None), "_writers": dict}
_KEYED_BY_VARIABLE = (
    "_trainable_variables_indices",
    "_weight_decay_by_var_key",
    "_exclude_from_weight_decay",
    "_exclude_from_weight_decay_cache",
    "_var_to_optimizer_idx",
)


def reduce(dump: Pickling, value: Any) -> Any:
    """Return how to rebuild an object of Keras 3, or `NotImplemented` for any other."""
    kind = type(value)
    keras = sys.modules["keras"]
    callbacks = keras.callbacks
    if _is_saveable(kind):
        state = dict(vars(value))
        state.update({name: None for name in _PROCESS_BOUND if name in state})
        state.update({name: empty() for name, empty in _PER_CALL.items() if name in state})
        dump.postpone(_fill, value, state)
        if issubclass(kind, keras.Optimizer):
            dump.postpone(_note_keys, value, _variables_by_key(value))
        return _blank, (kind, backends.loaded())
    if issubclass(kind, (callbacks.CSVLogger, callbacks.TensorBoard)):  # each `fit` opens its own
        emptied = {name: empty() for name, empty in _OPEN_OUTPUTS.items() if name in vars(value)}
        return _blank, (kind,), vars(value) | emptied
    if kind.__module__ == "keras.src.utils.backend_utils":  # held by preprocessing layers
        return kind, (value.name,)
    if kind.__module__ == "keras.src.utils.tracking" and issubclass(kind, _CONTAINERS):
        base = next(base for base in _CONTAINERS if issubclass(kind, base))
        return kind, (), (vars(value), base(value)), None, None, _fill_container
    return NotImplemented


def belongs_to_backend(value: Any) -> bool:
    """Tell whether a value's state is of use only to Keras on the same back end."""
    return _is_saveable(type(value)) or issubclass(type(value), sys.modules["keras"].Variable)


def lasting_state(value: Any) -> dict[str, Any] | None:
    """Return a layer's or a metric's state without what `predict` and `evaluate` change."""
    keras = sys.modules["keras"]
    if issubclass(type(value), keras.Metric):
        return {}
    if not issubclass(type(value), keras.Layer):
        return None
    public = {name: each for name, each in vars(value).items() if not name.startswith("_")}
    passing = (*_PROCESS_BOUND, *_STOP_FLAGS)
    state = {name: each for name, each in public.items() if name not in passing}
    return state | {"trainable": value.trainable, "layers": value._layers, "weights": value.weights}


def note_update(update: Updating, original: Any, copy: Any) -> None:
    """Note that a variable takes the place of its copy, for the optimizers that know it by `id`."""
    if original is not None and issubclass(type(copy), sys.modules["keras"].Variable):
        variable_keys: dict[Any, Any] = update.variable_keys
        variable_keys[id(copy)] = id(original)


def registered() -> dict[Any, str]:
    """Return what `register_keras_serializable` was used on, with its name there."""
    registry = sys.modules.get(_REGISTRY)
    return dict(registry.GLOBAL_CUSTOM_NAMES) if registry else {}


def register(definition: Any, name: str) -> None:
    """Register a class or a function, as `register_keras_serializable` would."""
    registry = importlib.import_module(_REGISTRY)
    registry.GLOBAL_CUSTOM_OBJECTS[name] = definition
    registry.GLOBAL_CUSTOM_NAMES[definition] = name


def _is_saveable(kind: type) -> bool:
    return any(base.__name__ == "KerasSaveable" for base in kind.__mro__)


def _variables_by_key(optimizer: Any) -> dict[Any, Any]:
    """Return the variables that an optimizer's tables name."""
    variables = {optimizer._var_key(each): each for each in optimizer._trainable_variables}
    excluded = getattr(optimizer, "_exclude_from_weight_decay", None) or set()
    if excluded - variables.keys():  # until it is built, it has only their keys
        variable_type = sys.modules["keras"].Variable
        for each in gc.get_objects():
            if issubclass(type(each), variable_type) and each._value is not None:
                key = optimizer._var_key(each)
                if key in excluded:
                    variables[key] = each
    return variables


def _note_keys(optimizer: Any, variables: dict[Any, Any]) -> None:
    """Note the key that each of the sender's keys has in this process."""
    keys = loading.current.get().variable_keys
    keys.update({key: optimizer._var_key(variable) for key, variable in variables.items()})


def _blank(kind: type, backend: str | None = None) -> Any:
    """Return an object with no state, if this process has the back end that the state needs."""
    if backend and backend != backends.loaded():
        raise Error(
            "cannot-restore",
            f"A `{kind.__name__}` of Keras on {backend} cannot be loaded by Keras on "
            f"{backends.loaded()}.",
            f"Set `{backends.VARIABLE}={backend}` before Keras is imported.",
        )
    return object.__new__(kind)


def _fill(target: Any, state: dict[str, Any]) -> None:
    """Give a blank object its state, and have its tables repaired once all are loaded."""
    vars(target).update(state)
    if "_distribution_strategy" in state:  # an optimizer's: its variables are made in this one
        vars(target)["_distribution_strategy"] = sys.modules["tensorflow"].distribute.get_strategy()
    loading.current.get().repairs.append((_repair, target))


def _fill_container(container: Any, state: tuple[dict[str, Any], Any]) -> None:
    """Give one of Keras's tracked containers its items and attributes."""
    # Through the base class, as the container's own methods would track each item again.
    attributes, items = state
    if isinstance(items, list):
        list.extend(container, items)
    else:
        type(items).update(container, items)
    vars(container).update(attributes)


def _repair(target: Any, variable_keys: dict[str, str]) -> None:
    """Rebuild the tables that Keras keys by identities, which differ in each process."""
    from keras.src.ops.function import make_node_key

    if backends.is_tensorflow():
        from ..tensorflow import trackables

        trackables.repair(target, variable_keys)
    state = vars(target)
    if "_tracker" in state:
        tracker = state["_tracker"]
        stores = tracker.config.items()
        tracker.stored_ids = {name: set(map(id, store)) for name, (_, store) in stores}
    if "_nodes_by_depth" in state:
        state["_nodes"] = {
            make_node_key(node.operation, node.operation._inbound_nodes.index(node))
            for nodes in state["_nodes_by_depth"].values()
            for node in nodes
        }
    for name in _KEYED_BY_VARIABLE:
        table = state.get(name)
        if isinstance(table, dict):
            state[name] = {variable_keys.get(key, key): item for key, item in table.items()}
        elif table:
            state[name] = {variable_keys.get(key, key) for key in table}
