"""Keeps the order of a set, which follows from hashes that differ from process to process.

Code such as `enumerate(labels)` relies on it. A set whose order would change arrives as a
subclass that iterates as the sender's did.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

from .functions import Reduced

_CONTAINERS = (dict, list, tuple, set, frozenset, CellType, SimpleNamespace)


class _Ordered:
    """Iterates over the items that it arrived with in their order, and then over any others."""

    __slots__ = ()
    plain: Any  # the built-in type
    order: list[Any]

    def __iter__(self) -> Iterator[Any]:
        present = {item: item for item in self.plain.__iter__(self)}
        kept = [present.pop(item) for item in self.order if item in present]
        return iter([*kept, *present])

    def __repr__(self) -> str:
        items = "{" + ", ".join(map(repr, self)) + "}"
        if not list(self):
            return repr(self.plain())
        return items if self.plain is set else f"frozenset({items})"

    def __reduce__(self) -> Reduced:
        """Give the user's own pickles a built-in set, which loads anywhere."""
        return self.plain, (list(self),)

    def copy(self) -> Any:
        return make(self.plain, list(self))


class OrderedSet(_Ordered, set[Any]):
    """A set in the order that it had in another process."""

    plain = set

    def pop(self) -> Any:
        """Remove the first item, as a built-in set does."""
        while self.order:
            item = self.order.pop(0)
            if item in self:
                self.remove(item)
                return item
        return super().pop()


class OrderedFrozenSet(_Ordered, frozenset[Any]):
    """A frozen set in the order that it had in another process."""

    plain = frozenset


def plain_type(value: Any) -> type:
    """Return a value's type, or the built-in one that it stands for."""
    kind = type(value)
    return value.plain if issubclass(kind, _Ordered) else kind


def reduce(value: Any) -> Reduced:
    return make, (plain_type(value), list(value))


def make(plain: Any, items: list[Any]) -> Any:
    """Return a set or a frozen set that has the items in this order."""
    made = plain(items)
    if all(here is there for here, there in zip(made, items)):
        return made
    ordered = OrderedSet(items) if plain is set else OrderedFrozenSet(items)
    ordered.order = items
    return ordered


def may_change_order(value: Any) -> bool:
    """Tell whether a value is a built-in set that a plain pickle may rebuild in another order."""
    if type(value) not in (set, frozenset) or len(value) < 2:
        return False
    items = list(value)
    return any(type(item) is not int for item in items) or list(set(items)) != items


def held_by_the_user(values: Iterable[Any]) -> dict[int, Any]:
    """Return, by id, the sets in containers and in the notebook's own objects and functions.

    A library's sets are left as they are, as it may check for the exact type.
    """
    found = {}
    pending = list(values)
    seen = set(map(id, pending))
    while pending:
        value = pending.pop()
        if may_change_order(value):
            found[id(value)] = value
        for part in _parts(value):
            if gc.is_tracked(part) and id(part) not in seen:
                seen.add(id(part))
                pending.append(part)
    return found


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:
        return value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value)
    if issubclass(kind, type):
        members = vars(value).items() if value.__module__ == "__main__" else ()
        return [member for name, member in members if not name.startswith("__")]
    if issubclass(kind, _CONTAINERS) or kind.__module__ == "__main__":
        return gc.get_referents(value)
    return ()
