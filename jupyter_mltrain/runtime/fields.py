"""Reads and replaces the fields of a config: the keys of a dict, or the attributes of an object."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

MISSING: Any = object()

_MADE_FOR_EACH_CLASS = ("__dict__", "__weakref__", "__slots__")


def get(config: Any, *keys: str) -> Any:
    """Return the field at the end of these keys, or `MISSING`."""
    for key in keys:
        if isinstance(config, Mapping):
            config = config.get(key, MISSING)
        else:
            config = getattr(config, key, MISSING)
    return config


def own(config: Any) -> dict[Any, Any]:
    """Return the fields that a config holds itself, without those of its class."""
    if isinstance(config, Mapping):
        return dict(config)
    if is_named_tuple(config):
        return dict(config._asdict())
    slots = (name for base in type(config).__mro__ for name in vars(base).get("__slots__", ()))
    in_slots = {name: get(config, name) for name in slots}
    found = {**in_slots, **getattr(config, "__dict__", {})}
    return {name: value for name, value in found.items() if value is not MISSING}


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def put(config: Any, key: str, value: Any) -> None:
    """Change a field in place, even in a frozen dataclass."""
    if isinstance(config, Mapping):
        config[key] = value  # type: ignore[index]
    elif _is_dataclass_instance(config):
        object.__setattr__(config, key, value)
    else:
        setattr(config, key, value)


def remove(config: Any, key: str) -> None:
    if isinstance(config, Mapping):
        del config[key]  # type: ignore[attr-defined]
    else:
        delattr(config, key)


def replaced(config: Any, changes: dict[str, Any]) -> Any:
    """Return a copy of a config with other values in these fields."""
    if is_named_tuple(config):
        return config._replace(**changes)
    if isinstance(config, type):
        body = {key: item for key, item in vars(config).items() if key not in _MADE_FOR_EACH_CLASS}
        return type(config)(config.__name__, (config,), {**body, **changes})
    # The shallow copy of a library's mapping may share its items with the original.
    is_wrapper = isinstance(config, Mapping) and not isinstance(config, dict)
    result = copy.deepcopy(config) if is_wrapper else copy.copy(config)
    for key, value in {**changes, **_derived(config, changes)}.items():
        put(result, key, value)
    return result


def _derived(config: Any, changes: dict[str, Any]) -> dict[str, Any]:
    """Return what a dataclass's `__post_init__` would work out from the changed fields."""
    if not (_is_dataclass_instance(config) and hasattr(config, "__post_init__")):
        return {}
    arguments = {field.name for field in dataclasses.fields(config) if field.init}
    changed = {key: value for key, value in changes.items() if key in arguments}
    # Only what differs between the two counts, as `__post_init__` has had its turn at the rest.
    before = own(dataclasses.replace(config))
    after = own(dataclasses.replace(config, **changed))
    return {key: value for key, value in after.items() if repr(value) != repr(before.get(key))}


def _is_dataclass_instance(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value))
