"""Carries what has been changed in imported modules: their attributes, and calls that set them up.

These are packed beside the variables, so that they still share objects with them.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from ...errors import describe
from ..job import Job
from . import loading
from .identity import is_mutable
from .update_in_place import InPlaceUpdate


class Fate(enum.Enum):
    """Says what a job has done to an attribute."""

    ASSIGNED = "assigned"
    CHANGED = "changed"  # in place
    KEPT = "kept"


class Attribute:
    """The value of an attribute. Its `owner` is a path, such as `helpers:` or `helpers:Config`."""

    def __init__(self, owner: str, name: str, value: Any) -> None:
        self.owner = owner
        self.name = name
        self.value = value
        self.fate = Fate.ASSIGNED

    @property
    def module(self) -> str:
        return self.owner.partition(":")[0]

    @property
    def title(self) -> str:
        return f"{title_of(self.owner)}.{self.name}"

    def present_value(self) -> Any:
        """Return what this process has in its place, or None."""
        return getattr(resolve(self.owner), "__dict__", {}).get(self.name)

    def apply(self) -> None:
        setattr(resolve(self.owner), self.name, self.value)

    def named_values(self) -> list[tuple[str, Any]]:
        return [(self.name, self.value)]


class Call:
    """A call that sets a library up. Each entry of `arguments` is for the last one's result."""

    def __init__(self, function: str, arguments: list[tuple[list[Any], dict[str, Any]]]) -> None:
        self.function = function
        self.arguments = arguments

    @property
    def title(self) -> str:
        return f"{title_of(self.function)}()"

    def apply(self) -> None:
        result = resolve(self.function)
        for positional, named in self.arguments:
            result = result(*positional, **named)

    def named_values(self) -> list[tuple[str, Any]]:
        """Return the arguments, each under its keyword or the argument before it, such as a key."""
        found: list[tuple[str, Any]] = []
        for positional, named in self.arguments:
            keys = [each if isinstance(each, str) else "" for each in positional]
            found += [*zip(["", *keys], positional), *named.items()]
        return found


def resolve(path: str) -> Any:
    """Return what a path stands for. `pkgutil` would refuse a module named like `01_prepare`."""
    module, _, attributes = path.partition(":")
    names = attributes.split(".") if attributes else []
    return functools.reduce(getattr, names, importlib.import_module(module))


def title_of(path: str) -> str:
    """Return a path as code would spell it."""
    return path.replace(":", ".").rstrip(".")


def attributes_of(module: ModuleType) -> Iterator[Attribute]:
    """Yield the attributes of a module, and those of the classes that it defines."""
    for name, value in _public_members(module):
        yield Attribute(f"{module.__name__}:", name, value)
        is_own_class = issubclass(type(value), type) and value.__module__ == module.__name__
        if is_own_class and value.__qualname__ == name:
            for member_name, member in _public_members(value):
                yield Attribute(f"{module.__name__}:{name}", member_name, member)


def by_module(attributes: Iterable[Attribute]) -> dict[str, dict[str, Attribute]]:
    """Group attributes, each under its title.

    A module's go all or none, as a flag that says "connected" may not go without its connection.
    """
    grouped: dict[str, dict[str, Attribute]] = {}
    for attribute in attributes:
        grouped.setdefault(attribute.module, {})[attribute.title] = attribute
    return grouped


def _public_members(owner: Any) -> list[tuple[str, Any]]:
    """List the members of a module or a class, without those that Python keeps for itself."""
    members = list(vars(owner).items())
    return [
        (name, value)
        for name, value in members
        if not name.startswith("_abc_") and not (name.startswith("_") and name.endswith("_"))
    ]


def apply(
    values: dict[str, Any], objects: dict[int, Any], context: loading.Loading
) -> tuple[dict[str, Any], dict[int, Any]]:
    """Apply the changes among a group's values. Return the other values, and the objects."""
    context.module_objects = {}
    changes = [name for name, value in values.items() if type(value) in (Attribute, Call)]
    if changes and context.in_job:
        values, objects = _in_terms_of_the_modules(values, objects)
    for name in changes:
        change = values.pop(name)
        if context.in_job:
            _apply_in_job(change)
        elif context.updates_classes and change.module in sys.modules:
            _apply_in_notebook(change, context)
    return values, objects


def _in_terms_of_the_modules(
    values: dict[str, Any], objects: dict[int, Any]
) -> tuple[dict[str, Any], dict[int, Any]]:
    """Update the objects that the import has made, as the module's code may hold on to them."""
    originals = {
        id(change.value): change.present_value()
        for change in values.values()
        if type(change) is Attribute and is_mutable(change.value)
    }
    originals = {copy: original for copy, original in originals.items() if original is not None}
    if not originals:
        return values, objects
    update = InPlaceUpdate(originals, ())
    values = update.apply(values, [])
    return values, {position: update.adopted(each) for position, each in objects.items()}


def _apply_in_job(change: Attribute | Call) -> None:
    try:
        change.apply()
    except Exception as error:  # the code may not need it
        report_skipped([change.title], error)


def _apply_in_notebook(change: Attribute, context: loading.Loading) -> None:
    """Assign an attribute that a job has left, and note the object that it stands for, if any."""
    present = change.present_value()
    if change.fate is Fate.KEPT and not _are_equal(present, change.value):
        return
    if change.fate is not Fate.ASSIGNED and present is not None:
        context.module_objects[id(change.value)] = present
    change.apply()
    context.repairs.append((_apply_again, change))


def _are_equal(first: Any, second: Any) -> bool:
    with contextlib.suppress(Exception):  # it cannot be told
        return pickle.dumps(first) == pickle.dumps(second) or bool(first == second)
    return False


def _apply_again(change: Attribute, _: dict[str, str]) -> None:
    """Assign the attribute once its value is the notebook's own object."""
    change.apply()


def report_skipped(titles: list[str], error: Exception) -> None:
    """Say that something which the notebook set up could not be set up in the job."""
    if Job.current:
        named = ", ".join(f"`{title}`" for title in titles)
        Job.current.finding(
            "setup-left-behind",
            f"{named}, which the notebook set up, could not be set up here: {describe(error)}",
            "If the code relies on it, set it up inside the cell.",
        )
