"""Makes the notebook's own objects take on the changes that a job made to their copies.

Rebinding names is not enough: an encoder that shares layers with the trained model, or a second
name for a list, has to see the change too. An object that cannot be updated in place is replaced
by its copy, which has the right value and only lacks the identity.
"""

from __future__ import annotations

import array
import collections
import contextlib
import copyreg
import gc
import io
import operator
import random
import struct
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from . import arrays, sets, standard
from .loading import Repair
from .support import ValueSupport

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_CONTAINERS = (collections.OrderedDict, dict, list, set, collections.deque)

# Objects with hidden state that their `__setstate__` replaces whole.
_RESETTABLE = (io.BytesIO, io.StringIO, random.Random)


class _Plain:
    """Gives the size of an object that has nothing but a `__dict__`."""


class InPlaceUpdate:
    """Gives each original object the state of its copy."""

    def __init__(self, originals: dict[int, Any], supports: Sequence[ValueSupport]) -> None:
        """Take `originals`, which maps the `id` of each copy to the object that it stands for."""
        self._originals = originals
        self._adopted: dict[int, tuple[Any, Any]] = {}
        self._unfilled: list[tuple[Any, Any]] = []
        self.writes: list[Callable[[], Any]] = []
        self.last_writes: list[Callable[[], Any]] = []
        self._supports = supports
        self._advanced: dict[int, tuple[Any, Any]] = {}  # iterators and their copies, by id
        self.variable_keys: dict[str, str] = {}

    def apply(self, values: dict[str, Any], repairs: list[Repair]) -> dict[str, Any]:
        """Update the originals that `values` lead to, and return `values` in terms of them."""
        result = {name: self.adopt(value) for name, value in values.items()}
        repairs = [(repair, self.adopt(target)) for repair, target in repairs]
        while self._unfilled:
            target, copy = self._unfilled.pop()
            self._fill(target, copy)
        for write in (*self.writes, *self.last_writes):
            write()
        self._replace_iterators()
        for repair, target in repairs:
            repair(target, self.variable_keys)
        return result

    def adopted(self, copy: Any) -> Any:
        """Return the object that has been chosen for `copy`, if the values led to it."""
        return self._adopted.get(id(copy), (copy, copy))[1]

    def adopt(self, copy: Any) -> Any:
        """Return the object to use for `copy`: its original where that can be updated."""
        if type(copy) in _SCALARS:
            return copy
        if id(copy) not in self._adopted:
            # Holding the copy keeps its id in use.
            self._adopted[id(copy)] = (copy, self._choose(copy))
        return self._adopted[id(copy)][1]

    def _choose(self, copy: Any) -> Any:
        """Choose between a copy and its original, and note what has to be written to it."""
        kind = type(copy)
        original = self._originals.get(id(copy))
        if original is copy or issubclass(kind, (type, ModuleType)):
            return copy
        if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return tuple.__new__(kind, map(self.adopt, copy))
        if sets.plain_type(copy) is frozenset:
            items = [self.adopt(item) for item in copy]
            return copy if all(map(operator.is_, items, copy)) else sets.make(frozenset, items)
        if kind is MethodType:
            return MethodType(copy.__func__, self.adopt(copy.__self__))
        if kind is weakref.ref and copy() is not None:
            return weakref.ref(self.adopt(copy()))
        for support in self._supports:
            chosen = support.update_in_place(self, original, copy)
            if chosen is not NotImplemented:
                return chosen
        target = original if sets.plain_type(original) is sets.plain_type(copy) else copy
        if arrays.is_array(copy):
            return self._choose_array(original, copy) if arrays.is_array(original) else copy
        is_container = issubclass(kind, (*_CONTAINERS, CellType, FunctionType))
        if issubclass(kind, _RESETTABLE) or not (is_container or _has_only_attributes(copy)):
            return copy if target is copy else self._choose_opaque(target, copy)
        self._unfilled.append((target, copy))
        return target

    def _choose_array(self, original: Any, copy: Any) -> Any:
        """Return the original array if it can take the copy's values, or else the copy."""
        numpy = sys.modules["numpy"]
        if (original.shape, original.dtype) != (copy.shape, copy.dtype):
            return copy
        # Compared before anything is written: an unchanged view must not undo a change to its base.
        if not copy.dtype.hasobject and arrays.have_equal_bytes(original, copy):
            return original
        if not original.flags.writeable:
            return copy
        self.writes.append(lambda: numpy.copyto(original, copy))
        return original

    def _choose_opaque(self, original: Any, copy: Any) -> Any:
        """Return an original whose state is hidden if it can take the copy's, or else the copy."""
        kind = type(copy)
        if kind is object:  # a sentinel
            return original
        if kind in (bytearray, array.array):
            self.writes.append(lambda: _assign_buffer(original, copy))
        elif issubclass(kind, _RESETTABLE):
            self.writes.append(lambda: original.__setstate__(copy.__getstate__()))
        elif kind.__module__.startswith("numpy.random"):
            source = getattr(copy, "bit_generator", copy)
            destination = getattr(original, "bit_generator", original)
            self.writes.append(lambda: destination.__setstate__(source.__getstate__()))
        elif _is_masked_like(original, copy):
            self.writes.append(lambda: _assign_masked(original, copy))
        else:
            if isinstance(copy, Iterator):
                self._advanced[id(original)] = (original, copy)
            return copy
        return original

    def _replace_iterators(self) -> None:
        """Put each iterator's copy in the dicts and lists that hold it, as none can be set."""
        if not self._advanced:
            return
        for holder in gc.get_referrers(*(original for original, _ in self._advanced.values())):
            if type(holder) in (dict, list) and holder is not self._originals:
                items = holder.items() if type(holder) is dict else enumerate(holder)
                for key, item in list(items):
                    if id(item) in self._advanced:
                        holder[key] = self._advanced[id(item)][1]

    def _fill(self, target: Any, copy: Any) -> None:
        """Give the target the copy's items and attributes, each adopted in turn."""
        kind = type(copy)
        if kind is CellType:
            with contextlib.suppress(ValueError):  # empty
                target.cell_contents = self.adopt(copy.cell_contents)
            return
        if standard.is_dispatcher(copy):
            standard.register_all(target, self._adopt_items(copy.registry))
            return
        if kind in standard.WEAK_MAPPINGS:
            items = self._adopt_items(copy)
            target.clear()
            target.update(items)
            return
        if kind is FunctionType:
            target.__defaults__ = self.adopt(copy.__defaults__)
            target.__kwdefaults__ = self.adopt(copy.__kwdefaults__)
            for cell in copy.__closure__ or ():
                self.adopt(cell)
        if sets.plain_type(copy) is set:
            self._refill_set(target, copy)
            return
        base = next((base for base in _CONTAINERS if issubclass(kind, base)), None)
        if base:
            self._refill(base, target, copy)
        for slot in _slot_names(kind):
            with contextlib.suppress(AttributeError):  # not set
                object.__setattr__(target, slot, self.adopt(object.__getattribute__(copy, slot)))
        if hasattr(copy, "__dict__"):
            # What `__getstate__` left behind, a connection say, stays with the original.
            default_getstate = getattr(object, "__getstate__", None)
            has_own_getstate = getattr(kind, "__getstate__", None) is not default_getstate
            self._refill(dict, vars(target), vars(copy), keep_others=has_own_getstate)

    def _adopt_items(self, mapping: Any) -> dict[Any, Any]:
        return {self.adopt(key): self.adopt(item) for key, item in list(mapping.items())}

    def _refill_set(self, target: Any, copy: Any) -> None:
        """Add and remove only the items that differ, so that the others keep their order."""
        items = [self.adopt(item) for item in copy]
        for item in set(target).difference(items):
            target.remove(item)
        for item in items:
            target.add(item)
        if type(target) is sets.OrderedSet:
            target.order = items

    def _refill(self, base: Any, target: Any, copy: Any, keep_others: bool = False) -> None:
        """Replace a container's items through its base class, so that no hook runs twice."""
        is_mapping = issubclass(base, dict)
        if is_mapping:  # keys and values alternate
            before = [part for pair in base.items(copy) for part in pair]
        else:
            before = list(base.__iter__(copy))
        after = [self.adopt(item) for item in before]
        if target is copy and all(new is old for new, old in zip(after, before)):
            return
        if not keep_others:
            base.clear(target)
        if is_mapping:
            for key, item in zip(after[::2], after[1::2]):
                base.__setitem__(target, key, item)
        elif base is set:
            base.update(target, after)
        else:
            base.extend(target, after)


def _assign_buffer(original: Any, copy: Any) -> None:
    original[:] = copy


def _is_masked_like(original: Any, copy: Any) -> bool:
    """Tell whether both are masked arrays, and the original has room for the copy."""
    if type(copy) is not getattr(sys.modules.get("numpy.ma"), "MaskedArray", None):
        return False
    is_alike = (original.shape, original.dtype) == (copy.shape, copy.dtype)
    return is_alike and bool(original.flags.writeable)


def _assign_masked(original: Any, copy: Any) -> None:
    original.data[...] = copy.data
    original.mask = copy.mask


def _slot_names(kind: type) -> list[str]:
    names: list[str] = copyreg._slotnames(kind)  # type: ignore[attr-defined]
    return names


def _has_only_attributes(value: Any) -> bool:
    """Tell whether `__dict__` and `__slots__` hold all its state, as it has no room for more."""
    slots = _slot_names(type(value))
    room = _Plain.__basicsize__ + len(slots) * struct.calcsize("P")
    return type(value).__basicsize__ <= room and bool(slots or hasattr(value, "__dict__"))
