"""A three-way merge of the changes that a notebook and a run have made to one value."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from ..runtime.execution.fingerprints import fingerprint

ABSENT: Any = object()  # stands for a key or a variable that is not there

_SCALARS = (type(None), bool, int, str, bytes)
# An object whose classes all come from these modules is nothing more than its attributes.
_PLAIN_MODULES = ("__main__", "builtins", "types", "argparse")


class Conflict(Exception):
    """Both sides have changed the same part."""


class Merge:
    """Plans how `ours`, the notebook's value, takes on what `theirs` has changed since `base`."""

    def __init__(self, namespace: dict[str, Any], *, may_be_repeated: bool) -> None:
        """`may_be_repeated` says that the notebook may have taken the run's changes before."""
        self.writes: list[Callable[[], Any]] = []  # each can be made twice, for a second name
        self._namespace = namespace
        self._may_be_repeated = may_be_repeated
        self._seen: set[int] = set()

    def of(self, base: Any, ours: Any, theirs: Any) -> Any:
        """Return the merged value, which is whole once `writes` are made, or raise `Conflict`."""
        if ours is theirs or id(ours) in self._seen or self._are_equal(base, theirs):
            return ours
        if self._are_equal(base, ours):
            return theirs
        if merge_parts := self._method_for(base, ours, theirs):
            self._seen.add(id(ours))
            merge_parts(base, ours, theirs)
        elif not self._are_equal(ours, theirs):
            raise Conflict
        return ours

    def _method_for(self, *values: Any) -> Callable[[Any, Any, Any], None] | None:
        """Return the method that merges such values part by part, if there is one."""
        # By name, as another kernel has its own copy of a notebook's class.
        if len({type(value).__qualname__ for value in values}) > 1:
            return None
        kind = type(values[0])
        if issubclass(kind, dict):
            return self._merge_dicts
        if issubclass(kind, list):
            return self._merge_lists
        if issubclass(kind, set):
            return self._merge_sets
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
            return self._merge_arrays
        if _is_plain_object(values[0]):
            return self._merge_attributes
        return None

    def _merge_dicts(self, base: Any, ours: Any, theirs: Any) -> None:
        for key in {**base, **theirs}:
            own = ours.get(key, ABSENT)
            merged = self.of(base.get(key, ABSENT), own, theirs.get(key, ABSENT))
            if merged is ABSENT:
                self.writes.append(functools.partial(ours.pop, key, None))
            elif merged is not own:
                self.writes.append(functools.partial(operator.setitem, ours, key, merged))

    def _merge_attributes(self, base: Any, ours: Any, theirs: Any) -> None:
        self._merge_dicts(vars(base), vars(ours), vars(theirs))

    def _merge_lists(self, base: Any, ours: Any, theirs: Any) -> None:
        """Add what the run has appended. After any other change, positions cannot be matched."""
        if self._may_be_repeated and self._starts_with(ours, theirs):
            return
        if not self._starts_with(theirs, base):
            raise Conflict
        merged = [*ours, *theirs[len(base) :]]
        self.writes.append(functools.partial(operator.setitem, ours, slice(None), merged))

    def _merge_sets(self, base: Any, ours: Any, theirs: Any) -> None:
        if any(hash(item) == object.__hash__(item) for item in base):
            raise Conflict  # copies of such items are not equal to one another
        self.writes.append(functools.partial(ours.difference_update, base - theirs))
        self.writes.append(functools.partial(ours.update, theirs - base))

    def _merge_arrays(self, base: Any, ours: Any, theirs: Any) -> None:
        layouts = {(array.shape, array.dtype) for array in (base, ours, theirs)}
        if len(layouts) > 1 or base.dtype.hasobject or not ours.flags.writeable:
            raise Conflict
        changed = _differs(base, theirs)
        if (changed & _differs(base, ours) & _differs(ours, theirs)).any():
            raise Conflict
        copy_to = sys.modules["numpy"].copyto
        self.writes.append(functools.partial(copy_to, ours, theirs, where=changed))

    def _starts_with(self, items: Any, start: Any) -> bool:
        return len(items) >= len(start) and all(map(self._are_equal, items, start))

    def _are_equal(self, one: Any, other: Any) -> bool:
        if one is other:
            return True
        if one is ABSENT or other is ABSENT:
            return False
        if type(one) in _SCALARS or type(other) in _SCALARS:
            return type(one) is type(other) and one == other
        digest = fingerprint(one, self._namespace)
        return digest is not None and digest == fingerprint(other, self._namespace)


def _is_plain_object(value: Any) -> bool:
    kind = type(value)
    if callable(value) and kind.__module__ != "__main__":  # a function or a class
        return False
    is_plain = all(each.__module__ in _PLAIN_MODULES for each in kind.__mro__)
    has_slots = any(vars(each).get("__slots__") for each in kind.__mro__)
    return is_plain and not has_slots and isinstance(getattr(value, "__dict__", None), dict)


def _differs(one: Any, other: Any) -> Any:
    """Return where two arrays differ. NaN, which is unequal to itself, counts as one value."""
    return (one != other) & ((one == one) | (other == other))
