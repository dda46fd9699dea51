"""One pickle stream of named values, with large buffers kept outside it."""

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
_whole_classes: weakref.WeakSet[type] = weakref.WeakSet()


class CannotTravel(Exception):
    """Raised by a reducer that knows why. Its text completes "it is ..."."""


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
            self.stream, protocol=5, buffer_callback=functools.partial(_set_aside, self.buffers)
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
        """What was pickled whose identity matters, by its position in the stream."""
        travelling = {id(function) for function in self.functions}
        return {
            position: value
            for position, value in self.memo.copy().values()
            if id(value) in travelling or is_mutable(value)
        }

    def reducer_override(self, value: Any) -> Any:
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
        if definition in self._registered:
            register, name = self._registered[definition]
            self.postpone(register, definition, name)

    def _reduce_module(self, module: ModuleType) -> Any:
        dir(module)  # a lazy module, such as `tf.keras`, learns its real name when first used
        if module.__name__ not in sys.modules:
            return NotImplemented
        self.references.add((module.__name__, ""))
        return importlib.import_module, (module.__name__,)

    def _reduce_definition(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            self.references.add((value.__module__ or "", value.__name__))
        elif type(value) is FunctionType:
            return functions.reduce_inner_function(value) or reduced
        elif len(reduced) == 6:
            _whole_classes.add(value)
            self._keep_registered(value)
            make, arguments, state, _, _, fill = reduced
            return make, arguments, generated.leave_out(value, fill, state), None, None, _fill_class
        return reduced


class _Call:
    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments


def is_mutable(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, (*_IMMUTABLE, FunctionType, BuiltinFunctionType)):
        return False
    return not kind.__module__.endswith(".dtypes")  # NumPy's and the frameworks'


def _set_aside(buffers: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    view = buffer.raw()
    in_band = view.nbytes < _OUT_OF_BAND_FROM_BYTES
    if not in_band:
        buffers.append(view)
    return in_band


def _reduce_stream(stream: Any) -> Reduced:
    for name in ("stdout", "stderr"):
        if stream is getattr(sys, name):
            return getattr, (sys, name)
    raise CannotTravel("a closed file" if stream.closed else "an open file")


def _reduce_array(value: Any) -> Any:
    """NumPy would copy these twice, into the stream."""
    numpy = sys.modules.get("numpy")
    if numpy is None:
        return NotImplemented
    if type(value) is numpy.memmap:
        return numpy.asarray, (numpy.asarray(value),)
    if type(value) is numpy.ndarray and not value.flags.forc:
        return numpy.asarray, (numpy.ascontiguousarray(value),)
    return NotImplemented


def _fill_class(cls: type, recipe: tuple[Any, ...]) -> None:
    """A class that comes home is the original, and keeps its own methods."""
    fill, state, *more = recipe
    if cls not in _whole_classes:
        fill(cls, state, *more)
        _whole_classes.add(cls)
    elif loading.current.get().updates_classes:
        for name, value in state[0].items():
            if not name.startswith("_") and not hasattr(value, "__get__"):
                with contextlib.suppress(AttributeError):  # an enum's members are fixed
                    setattr(cls, name, value)


def load(
    data: bytes, buffers: Iterable[Any], context: loading.Loading
) -> tuple[dict[str, Any], dict[int, Any]]:
    """The named values of a stream, and every object in it by position."""
    stream, values = io.BytesIO(data), {}
    unpickler = Unpickler(stream, buffers=buffers)
    restore = loading.current.set(context)
    try:
        while stream.tell() < len(data):
            name, value = unpickler.load()
            if name is not None:
                values[name] = value
                # The next value's `__setstate__` or `__hash__` may already need this one.
                context.namespace.setdefault(name, value)
    finally:
        loading.current.reset(restore)
    for repair, target in context.repairs:
        repair(target, context.variable_keys)
    return values, unpickler.memo.copy()
