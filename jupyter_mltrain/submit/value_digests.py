"""Digests of values that stay the same from one kernel to the next.

A plain pickle does not: it has line numbers, the ids of classes and the order of sets in it.
"""

from __future__ import annotations

import functools
import random
import sys
import zlib
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ..runtime import frameworks
from ..runtime.values.support import ValueSupport

_CACHED_FUNCTION = type(functools.cache(len))
_LONGEST_PATH = 1000
_MOST_TEXTS = 1000


def digest(value: Any, namespace: dict[str, Any], texts: set[str]) -> str:
    """Return a value's digest, and add its short texts to `texts`, as they may name files."""
    return _digest(value, namespace, texts, frameworks.value_support())


def _digest(
    value: Any, namespace: dict[str, Any], texts: set[str], supports: list[ValueSupport]
) -> str:
    checksum = _Checksum()
    _Describer(checksum, namespace, texts, supports).dump(value)
    return f"{checksum.value:08x}"


class _Checksum:
    """A file that keeps only the checksum of what is written."""

    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(data, self.value)


class _Describer(cloudpickle.Pickler):
    """Pickles a value with a description in place of each part whose pickle would vary."""

    def __init__(
        self,
        file: _Checksum,
        namespace: dict[str, Any],
        texts: set[str],
        supports: list[ValueSupport],
    ) -> None:
        super().__init__(file, protocol=4)
        self._supports = supports
        self._namespace = namespace
        self._texts = texts
        self._described: set[Any] = set()  # functions and classes, which may hold themselves

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind in (int, float, bool, bytes, tuple, list, dict):
            return None
        if kind is str or issubclass(kind, PurePath):
            self._note_text(str(value))
            return None
        if kind in (set, frozenset):
            return sorted(
                _digest(item, self._namespace, self._texts, self._supports) for item in value
            )
        if kind is CodeType:
            return value.co_code, value.co_names, value.co_varnames, value.co_consts
        if kind is _CACHED_FUNCTION:
            return [value.__wrapped__]
        if kind is functools.cached_property:  # it holds a lock
            return [value.func]
        if issubclass(kind, ModuleType):
            return [value.__name__]
        if kind is FunctionType or issubclass(kind, type):
            return self._describe_definition(value)
        if issubclass(kind, random.Random):  # a search moves it on, and it is no data
            return ["random"]
        for support in self._supports:
            contents = support.contents(value)
            if contents is not NotImplemented:
                return contents
        return self._describe_numpy_object(value)

    def _note_text(self, text: str) -> None:
        if len(text) <= _LONGEST_PATH and len(self._texts) < _MOST_TEXTS:
            self._texts.add(text)

    def _describe_definition(self, definition: Any) -> Any:
        """Describe a function or a class of the notebook's, without its comments and its place."""
        is_function = type(definition) is FunctionType
        is_own = definition.__module__ == self._namespace.get("__name__")
        if not (is_own or (is_function and definition.__globals__ is self._namespace)):
            return None
        if definition in self._described:
            return [definition.__qualname__]
        self._described.add(definition)
        if is_function:
            defaults = (definition.__defaults__, definition.__kwdefaults__)
            return definition.__code__, defaults, definition.__closure__
        members = {
            name: member
            for name, member in sorted(vars(definition).items())
            if type(member) is FunctionType or not name.startswith(("__", "_abc"))
        }
        return definition.__bases__, members

    def _describe_numpy_object(self, value: Any) -> Any:
        """Describe an array, whatever its layout in memory. Return None for any other library's."""
        numpy = sys.modules.get("numpy")
        kind = type(value)
        if numpy is None or not str(kind.__module__).startswith("numpy"):
            return None
        if kind.__module__.startswith("numpy.random"):
            return ["random"]
        if kind is numpy.memmap and value.filename:  # it may not fit in memory
            return value.filename, value.shape
        if kind is not numpy.ndarray:
            return None
        if value.dtype.hasobject:
            return [value.tolist()]
        content = numpy.ascontiguousarray(value).reshape(-1).view(numpy.uint8)
        return str(value.dtype), value.shape, zlib.crc32(content)
