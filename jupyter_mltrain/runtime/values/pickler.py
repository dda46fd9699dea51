"""Writes and reads one pickle stream of named values, with large buffers kept outside it."""

from __future__ import annotations

import collections
import functools
import importlib
import io
import pickle
import sys
from collections.abc import Iterable, Sequence
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from . import arrays, classes, functions, loading, sets, singletons, standard
from .functions import Reduced
from .identity import is_mutable
from .support import Registration, ValueSupport
from .unpickler import Unpickler

_OUT_OF_BAND_FROM_BYTES = 256 << 10
_CACHED_FUNCTION = type(functools.cache(len))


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
        shared_memory: arrays.Blocks | None = None,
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
        self.caches: list[Any] = []  # functions that remember results, which do not travel
        self.starts_framework = False
        self.last_seen: Any = None
        self._namespace = namespace
        self._array_reducer = arrays.Reducer(shared_memory)
        self.arrays = self._array_reducer.arrays  # those that may share memory with others
        self._postponed: collections.deque[Any] = collections.deque()
        self._memoized: list[tuple[int, Any]] | None = None  # as copying the memo is slow
        self._supports = supports
        self._registered: dict[Any, Registration] = {}
        for support in supports:
            self._registered.update(support.registered())

    def add(self, name: str, value: Any) -> None:
        """Pickle a value under its name, followed by whatever its reducers postponed."""
        self.names.append(name)
        self._memoized = None
        self.dump((name, value))
        while self._postponed:
            self.dump((None, self._postponed.popleft()))

    def postpone(self, fill: Any, target: Any, state: Any) -> None:
        """Send `fill(target, state)` as a record of its own, so deep graphs need no deep stack."""
        self._postponed.append(_Call(fill, (target, state)))

    def release(self) -> None:
        """Let go of the pickled data and of any copies made for it."""
        self.clear_memo()
        self._memoized = None
        self.buffers.clear()
        self.arrays.clear()
        self._array_reducer = arrays.Reducer(None)
        self.stream.close()
        self.last_seen = None

    def mutable_objects(self) -> dict[int, Any]:
        """Return the pickled objects whose identity matters, by their position in the stream."""
        travelling = {id(function) for function in self.functions}
        return {
            position: value
            for position, value in self._objects()
            if id(value) in travelling or is_mutable(value) or standard.is_dispatcher(value)
        }

    def has_sets(self) -> bool:
        """Tell whether it holds a set that may arrive in another order."""
        return any(sets.may_change_order(value) for _, value in self._objects())

    def _objects(self) -> Iterable[tuple[int, Any]]:
        """Return the pickled objects other than text, each after its position."""
        if self._memoized is None:
            entries = self.memo.copy().values()
            self._memoized = [entry for entry in entries if type(entry[1]) is not str]
        return self._memoized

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
        if kind is _CACHED_FUNCTION:
            return self._reduce_cached(value)
        if kind in (sets.OrderedSet, sets.OrderedFrozenSet):
            return sets.reduce(value)
        if issubclass(kind, ModuleType):
            return self._reduce_module(value)
        if issubclass(kind, io.IOBase) and kind not in (io.BytesIO, io.StringIO):
            return _reduce_stream(value)
        if kind is FunctionType or issubclass(kind, type):
            return self._reduce_definition(value)
        reduced = self._array_reducer.reduce(value)
        if reduced is NotImplemented:
            reduced = standard.reduce(value)
        if reduced is NotImplemented:
            reduced = singletons.reduce(value)
        return self._ask_frameworks(value) if reduced is NotImplemented else reduced

    def _ask_frameworks(self, value: Any) -> Any:
        for support in self._supports:
            reduced = support.reduce(self, value)
            if reduced is not NotImplemented:
                return reduced
        return NotImplemented

    def _reduce_function(self, function: FunctionType) -> Reduced:
        reduced, source = functions.reduce_function(function)
        self.functions.append(function)
        self._keep_registered(function)
        if source:
            self.sources.add((function.__code__.co_filename, source))
        return reduced

    def _reduce_cached(self, function: Any) -> Any:
        if function.__module__ != "__main__" and "<locals>" not in function.__qualname__:
            self.references.add((function.__module__, function.__name__))
            return NotImplemented
        self.caches.append(function)
        return functions.reduce_cached(function)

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
        elif standard.is_dispatcher(value):
            return standard.reduce_dispatcher(value)
        elif type(value) is FunctionType:
            if vars(value) and (decorated := self._ask_frameworks(value)) is not NotImplemented:
                return decorated  # such as by `torch.compile`
            if inner := functions.reduce_inner_function(value):
                self.references.add((value.__globals__["__name__"], value.__name__))
                return inner
        elif len(reduced) == 6:  # a class that cloudpickle sends by value
            self._keep_registered(value)
            return classes.reduce(self, value, reduced)
        return reduced


class OrderedDump(Dump):
    """Keeps the order of the user's sets. It is slower, as pickle then asks about every object."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._stand_ins: dict[int, _Call] = {}  # by the id of the set
        self._sets: dict[int, Any] = {}  # by the id of its stand-in

    def keep_order(self, chosen: Iterable[Any]) -> None:
        for value in chosen:
            stand_in = _Call(*sets.reduce(value))
            self._stand_ins[id(value)] = stand_in
            self._sets[id(stand_in)] = value

    def persistent_id(self, value: Any) -> Any:
        """Replace a set by the call that rebuilds it. No other hook is asked about a set."""
        return self._stand_ins.get(id(value))

    def _objects(self) -> Iterable[tuple[int, Any]]:
        objects = super()._objects()
        return ((position, self._sets.get(id(value), value)) for position, value in objects)


class _Call:
    """Pickles as a call of the function with these arguments."""

    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        self.function = function
        self.arguments = arguments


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
                if name.isidentifier():
                    context.namespace.setdefault(name, value)
    finally:
        loading.current.reset(token)
    for repair, target in context.repairs:
        repair(target, context.variable_keys)
    return values, unpickler.memo.copy()
