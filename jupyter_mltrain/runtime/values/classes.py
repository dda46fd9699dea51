"""Rebuilds the classes that travel by value, and brings back what a job has changed in them."""

from __future__ import annotations

import contextlib
import enum
import sysconfig
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, MemberDescriptorType
from typing import Any

from cloudpickle import cloudpickle

from . import generated, loading
from .functions import Reduced
from .identity import is_mutable
from .support import Pickling

# The methods that run when a class is defined: those of its bases, and those of its metaclass.
_BASE_HOOKS = ("__init_subclass__",)
_METACLASS_HOOKS = ("__prepare__", "__new__", "__init__")

# Classes that this process defined or has already rebuilt.
_complete: weakref.WeakSet[type] = weakref.WeakSet()
# In a job, the members that each class arrived with.
_arrived_with: dict[type, dict[str, Any]] = {}


def reduce(dump: Pickling, cls: type, reduced: Reduced) -> Reduced:
    """Return how to rebuild a class, from how cloudpickle would."""
    _complete.add(cls)
    make, arguments, (members, slots), _, _, fill = reduced
    if issubclass(cls, enum.Enum):
        dump.postpone(_fill_enum_members, cls, _attributes_of_members(cls))
    else:
        first_members = arguments[3]
        first_members["__qualname__"] = cls.__qualname__
        # Slots take effect only while the class is made. A named tuple makes its own.
        if "__slots__" in vars(cls) and not issubclass(cls, tuple):
            first_members["__slots__"] = vars(cls)["__slots__"]
            members = {name: each for name, each in members.items() if not _is_slot(cls, each)}
    if cls in _arrived_with:
        dump.postpone(_update_on_return, cls, _changes(cls, members))
    recipe = generated.leave_out(cls, fill, (members, slots))
    return _make_class, (make, arguments, _users_hooks(cls)), recipe, None, None, _fill_class


def _is_slot(cls: type, member: Any) -> bool:
    return type(member) is MemberDescriptorType and member.__objclass__ is cls


def _users_hooks(cls: type) -> list[tuple[type, str]]:
    """List the user's methods that ran when the class was defined. What they did travels."""
    hooks = [(base, name) for base in cls.__mro__[1:] for name in _BASE_HOOKS]
    metaclass: type = type(cls)
    hooks += [(base, name) for base in metaclass.__mro__ for name in _METACLASS_HOOKS]
    return [(owner, name) for owner, name in hooks if _is_the_users(vars(owner).get(name))]


def _is_the_users(method: Any) -> bool:
    function = getattr(method, "__func__", method)
    return type(function) is FunctionType and not is_installed(function.__code__.co_filename)


def is_installed(filename: str) -> bool:
    """Tell whether a file belongs to an installed package or to the standard library."""
    path = Path(filename)
    if {"site-packages", "dist-packages"} & set(path.parts) or filename.startswith("<frozen "):
        return True
    return path.is_relative_to(sysconfig.get_path("stdlib"))


def _make_class(make: Any, arguments: tuple[Any, ...], hooks: list[tuple[type, str]]) -> Any:
    """Return the class if this process has it, or else an empty one."""
    known = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(arguments[-2])
    if known is not None:
        return known
    with _without(hooks):
        return make(*arguments)


@contextlib.contextmanager
def _without(hooks: list[tuple[type, str]]) -> Iterator[None]:
    removed = [(owner, name, vars(owner)[name]) for owner, name in hooks if name in vars(owner)]
    for owner, name, _ in removed:
        delattr(owner, name)
    try:
        yield
    finally:
        for owner, name, hook in removed:
            setattr(owner, name, hook)


def _fill_class(cls: type, recipe: tuple[Any, ...]) -> None:
    """Fill a rebuilt class. One that this process had already is left as it is."""
    fill, state, *more = recipe
    if cls not in _complete:
        fill(cls, state, *more)
        _complete.add(cls)
        if loading.current.get().in_job:
            _arrived_with[cls] = dict(vars(cls))


def _attributes_of_members(cls: Any) -> dict[str, dict[str, Any]]:
    """Return what an enum's `__init__` gave each member."""
    return {
        name: {key: value for key, value in vars(member).items() if not _is_reserved(key)}
        for name, member in cls.__members__.items()
    }


def _fill_enum_members(cls: Any, attributes: dict[str, dict[str, Any]]) -> None:
    for name, given in attributes.items():
        own = vars(getattr(cls, name))
        own.update(given | own)


def _is_reserved(name: str) -> bool:
    """Tell whether Python keeps an attribute for itself, as it does `__dict__` and `_value_`."""
    return name.startswith("_abc_") or (name.startswith("_") and name.endswith("_"))


def _changes(cls: type, members: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the members that the job has assigned or may have changed, and those it deleted."""
    before = _arrived_with[cls]
    changed = {}
    for name, member in members.items():
        is_assigned = name not in before or member is not before[name]
        if _is_reserved(name):
            is_changed = is_assigned and hasattr(member, "__get__")
        else:
            is_changed = is_assigned or _holds_data(member)
        if is_changed:
            changed[name] = member
    return changed, [name for name in before if name not in vars(cls)]


def _holds_data(member: Any) -> bool:
    is_like_a_method = hasattr(member, "__get__") and type(member).__module__ != "__main__"
    return is_mutable(member) and not is_like_a_method


def _update_on_return(cls: type, changes: tuple[dict[str, Any], list[str]]) -> None:
    context = loading.current.get()
    if context.updates_classes:
        context.repairs.append((_apply_changes, [cls, *changes]))


def _apply_changes(target: list[Any], _: dict[str, str]) -> None:
    cls, changed, deleted = target
    for name, member in changed.items():
        setattr(cls, name, member)
    for name in vars(cls).keys() & deleted:
        delattr(cls, name)
