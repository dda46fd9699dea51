"""Finds the objects that a value holds in containers and in instances of the user's classes."""

from __future__ import annotations

import collections
import gc
from collections.abc import Container, Iterable
from types import SimpleNamespace
from typing import Any

_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque, SimpleNamespace)
_MODULES_OF_PLAIN_CLASSES = ("__main__", "builtins", "abc", "typing")
_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})


def of(values: Iterable[Any], own_modules: Container[str]) -> dict[int, Any]:
    """Return these values and their members at any depth, by id.

    A library's object counts as one member, because its parts may be of no use without it.
    """
    found: dict[int, Any] = {}
    level = list(values)
    while level:
        if _SCALARS.issuperset(map(type, level)):  # saves a slower loop over long lists of numbers
            break
        new = {id(each): each for each in level if type(each) not in _SCALARS}
        new = {key: each for key, each in new.items() if key not in found}
        found |= new
        kinds = {kind for kind in set(map(type, new.values())) if _is_plain(kind, own_modules)}
        level = gc.get_referents(*(each for each in new.values() if type(each) in kinds))
    return found


def _is_plain(kind: type, own_modules: Container[str]) -> bool:
    """Tell whether a class is a container, or is the user's and derives from no library's."""
    if issubclass(kind, _CONTAINERS):
        return True
    modules = [base.__module__ for base in kind.__mro__]
    are_plain = all(name in _MODULES_OF_PLAIN_CLASSES or name in own_modules for name in modules)
    return are_plain and kind.__module__ != "builtins"
