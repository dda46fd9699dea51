"""Writes and reads one pickle stream of named values, with large buffers kept outside it."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import importlib
import io
import pickle
import sys
import weakref
from collections.abc import Iterable, Sequence
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from . import functions, generated, loading
from .functions import Reduced
from .support import Registration, ValueSupport
from .unpickler import Unpickler

_OUT_OF_BAND_FROM_BYTES = 256 << 10
_IMMUTABLE = (str, bytes, tuple, frozenset, range, type, enum.Enum, CodeType, ModuleType)
_CACHED_FUNCTION = type(functools.cache(len))

# Classes that this process defined or has already rebuilt.
_complete_classes: weakref.WeakSet[type] = weakref.WeakSet()


class CannotTravel(Exception):
    """Says why a value cannot be pickled. Its text completes "it is ..."."""


class Dump(cloudpickle.Pickler):
    """Pickles values in memory, without copying arrays, and notes what they depend on."""

    def __init__(
        self,
        namespace: dict[str, Any],
        supports: Sequence[ValueSupport],
        *,
        for_comparison: bool = False,
    ) -> None:
        self.stream = io.BytesIO()
        self.buffers: list[memoryview] = []
        super().__init__(
            self.stream, protocol=5, buffer_callback=functools.partial(_keep_in_band, self.buffers)
        )
        self.for_comparison = for_comparison
        self.names: list[str] = []
        self.functions: list[FunctionType] = []
        self.sources: set[tuple[str, functions.Source]] = set()  # with the file each came from
        self.references: set[tuple[str, str]] = set()  # module and name of what goes by import
        self.starts_framework = False
        self.last_seen: Any = None
        self._namespace = namespace
        self._postponed: collections.deque[Any] = collections.deque()
        self._supports = supports
        self._registered: dict[Any, Registration] = {}
        for support in supports:
            self._registered.update(support.registered())

    def add(self, name: str, value: Any) -> None:
        """Pickle a value under its name, followed by whatever its reducers postponed."""
        self.names.append(name)
        self.dump((name, value))
        while self._postponed:
            self.dump((None, self._postponed.popleft()))

    def postpone(self, fill: Any, target: Any, state: Any) -> None:
        """Send `fill(target, state)` as a record of its own, so deep graphs need no deep stack."""
        self._postponed.append(_Call(fill, (target, state)))

    def release(self) -> None:
        """Let go of the pickled data and of any copies made for it."""
        self.clear_memo()
        self.buffers.clear()
        self.stream.close()
        self.last_seen = None

    def mutable_objects(self) -> dict[int, Any]:
        """Return the pickled objects whose identity matters, by their position in the stream."""
        travelling = {id(function) for function in self.functions}
        return {
            position: value
            for position, value in self.memo.copy().values()
            if id(value) in travelling or is_mutable(value)
        }

    def reducer_override(self, value: Any) -> Any:
        """Return how to rebuild a value, or `NotImplemented` to leave that to pickle."""
        self.last_seen = value
        kind = type(value)
        if kind is _Call:
            return value.function, value.arguments
        if kind is FunctionType and value.__globals__ is self._namespace:
            return self._reduce_function(value)
        if kind is CellType:
            return functions.reduce_cell(value)
        if kind is CodeType:
            return functions.reduce_code(value)
        if kind is _CACHED_FUNCTION and value.__module__ == "__main__":
            return functions.reduce_cached(value)
        if issubclass(kind, ModuleType):
            return self._reduce_module(value)
        if issubclass(kind, io.IOBase) and kind not in (io.BytesIO, io.StringIO):
            return _reduce_stream(value)
        if kind is FunctionType or issubclass(kind, type):
            return self._reduce_definition(value)
        reduced = _reduce_array(value)
        for support in self._supports:
            if reduced is NotImplemented:
                reduced = support.reduce(self, value)
        return reduced

    def _reduce_function(self, function: FunctionType) -> Reduced:
        reduced, source = functions.reduce_function(function)
        self.functions.append(function)
        self._keep_registered(function)
        if source:
            self.sources.add((function.__code__.co_filename, source))
        return reduced

    def _keep_registered(self, definition: Any) -> None:
        """Register a class or a function with its framework on arrival, if it is here."""
        if definition in self._registered:
            register, name = self._registered[definition]
            self.postpone(register, definition, name)

    def _reduce_module(self, module: ModuleType) -> Any:
        """Reduce a module to its import, if it can be imported."""
        dir(module)  # a lazy module, such as `tf.keras`, learns its real name when first used
        if module.__name__ not in sys.modules:
            return NotImplemented
        self.references.add((module.__name__, ""))
        return importlib.import_module, (module.__name__,)

    def _reduce_definition(self, value: Any) -> Any:
        """Reduce a class, or a function that does not belong to the notebook."""
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            self.references.add((value.__module__ or "", value.__name__))
        elif type(value) is FunctionType:
            return functions.reduce_inner_function(value) or reduced
        elif len(reduced) == 6:  # a class that cloudpickle sends by value
            _complete_classes.add(value)
            self._keep_registered(value)
            make, arguments, state, _, _, fill = reduced
            recipe = generated.leave_out(value, fill, state)
            return make, arguments, recipe, None, None, _fill_class
        return reduced


class _Call:
    """Pickles as a call of the function with these arguments."""

    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        self.function = function
        self.arguments = arguments


def is_mutable(value: Any) -> bool:
    """Tell whether a value can change in place, so that its identity matters."""
    kind = type(value)
    if issubclass(kind, (*_IMMUTABLE, FunctionType, BuiltinFunctionType)):
        return False
    return not kind.__module__.endswith(".dtypes")  # NumPy's and the frameworks'


def _keep_in_band(buffers: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    """Tell whether a buffer stays in the stream. A large one is added to `buffers` instead."""
    view = buffer.raw()
    in_band = view.nbytes < _OUT_OF_BAND_FROM_BYTES
    if not in_band:
        buffers.append(view)
    return in_band


def _reduce_stream(stream: Any) -> Reduced:
    """Reduce stdout or stderr to the receiver's own, and refuse any other file."""
    for name in ("stdout", "stderr"):
        if stream is getattr(sys, name):
            return getattr, (sys, name)
    raise CannotTravel("a closed file" if stream.closed else "an open file")


def _reduce_array(value: Any) -> Any:
    """Reduce the arrays that NumPy would copy twice, into the stream."""
    numpy = sys.modules.get("numpy")
    if numpy is None:
        return NotImplemented
    if type(value) is numpy.memmap:
        return numpy.asarray, (numpy.asarray(value),)
    if type(value) is numpy.ndarray and not value.flags.forc:
        return numpy.asarray, (numpy.ascontiguousarray(value),)
    return NotImplemented


def _fill_class(cls: type, recipe: tuple[Any, ...]) -> None:
    """Fill a rebuilt class. One that comes back to its own process keeps its methods."""
    fill, state, *more = recipe
    if cls not in _complete_classes:
        fill(cls, state, *more)
        _complete_classes.add(cls)
    elif loading.current.get().updates_classes:
        for name, value in state[0].items():
            if not name.startswith("_") and not hasattr(value, "__get__"):
                with contextlib.suppress(AttributeError):  # an enum's members are fixed
                    setattr(cls, name, value)


def load(
    data: bytes, buffers: Iterable[Any], context: loading.Loading
) -> tuple[dict[str, Any], dict[int, Any]]:
    """Return the named values of a stream, and every object in it by position."""
    stream = io.BytesIO(data)
    values = {}
    unpickler = Unpickler(stream, buffers=buffers)
    token = loading.current.set(context)
    try:
        while stream.tell() < len(data):
            name, value = unpickler.load()
            if name is not None:
                values[name] = value
                # The next value's `__setstate__` or `__hash__` may already need this one.
                context.namespace.setdefault(name, value)
    finally:
        loading.current.reset(token)
    for repair, target in context.repairs:
        repair(target, context.variable_keys)
    return values, unpickler.memo.copy()
