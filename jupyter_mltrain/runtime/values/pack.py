"""Packs named values, and whatever their functions read, into groups of blobs.

Values that share an object go in one group, so they still share it on arrival. Others go
apart: unchanged data keeps its digest, and one bad value costs only its own group.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from ...errors import describe
from . import bytecode, loading, pickler
from .blobs import Blobs
from .pickler import CannotTravel, Dump
from .support import ValueSupport

_CULPRIT_SEARCH_LIMIT = 100_000


class Packing:
    """Pickles `roots` and what they lead to. Each root maps to the names that it need not bring.

    `namespace` is the globals of the functions that travel; `values` is where names are found.
    """

    def __init__(
        self,
        roots: Mapping[str, frozenset[str]],
        namespace: dict[str, Any],
        values: Mapping[str, Any],
        supports: Sequence[ValueSupport],
    ) -> None:
        self.dumps: dict[str, Dump] = {}  # by name, dependencies first
        self.problems: dict[str, str] = {}  # name -> why it cannot travel
        self.read_by: dict[str, FunctionType] = {}  # name -> a function that needs it
        self._namespace = namespace
        self._values = values
        self._supports = supports
        self._attempted: dict[str, Dump] = {}
        for root, not_needed in roots.items():
            self._visit(root, set(not_needed))

    def groups(self) -> list[Dump]:
        """Return one pickle for each set of values that share objects."""
        groups = []
        for names in self._names_that_share():
            dump = self.dumps[names[0]]
            if len(names) > 1:
                dump = Dump(self._namespace, self._supports)
                for name in names:
                    self.dumps[name].release()
                for name in names:
                    dump.add(name, self._values[name])
            groups.append(dump)
        return groups

    def _visit(self, name: str, seen: set[str]) -> None:
        """Pickle one value, and then the values that its functions read."""
        seen.add(name)
        if name not in self._values or name in self.problems:
            return
        if name not in self._attempted:
            dump = Dump(self._namespace, self._supports)
            self._attempted[name] = dump
            try:
                dump.add(name, self._values[name])
            except Exception as error:
                self.problems[name] = _explain(name, self._values[name], dump.last_seen, error)
                return
        for function in self._attempted[name].functions:
            for read in bytecode.global_reads(function.__code__):
                if read not in seen:
                    self.read_by.setdefault(read, function)
                    self._visit(read, seen)
        self.dumps.setdefault(name, self._attempted[name])

    def _names_that_share(self) -> list[list[str]]:
        """Group the names whose values have a mutable object in common."""
        group_of = {name: {name} for name in self.dumps}
        first_holder: dict[int, str] = {}
        for name, dump in self.dumps.items():
            held = dump.mutable_objects().values()
            holders = {first_holder.setdefault(id(value), name) for value in held}
            for other in holders:
                merged = group_of[name] | group_of[other]
                group_of.update(dict.fromkeys(merged, merged))
        ordered: dict[int, list[str]] = {}
        for name in self.dumps:
            ordered.setdefault(id(group_of[name]), []).append(name)
        return list(ordered.values())


def store(dump: Dump, blobs: Blobs) -> dict[str, Any]:
    """Put a group's pickle and buffers in the blobs, and return what `load` needs."""
    return {
        "names": dump.names,
        "pickle": blobs.put(dump.stream.getbuffer()),
        "buffers": [blobs.put(buffer) for buffer in dump.buffers],
    }


def load(
    group: dict[str, Any], blobs: Blobs, context: loading.Loading
) -> tuple[dict[str, Any], dict[int, Any]]:
    """Return the named values of a stored group, and every object in it by position."""
    buffers = (blobs.buffer(digest) for digest in group["buffers"])
    return pickler.load(blobs.read(group["pickle"]), buffers, context)


def _explain(name: str, value: Any, culprit: Any, error: Exception) -> str:
    """Say which part of a value cannot be pickled, and why."""
    path = _path_to(culprit, name, value)
    if path == name:
        subject = "it"
    elif path:
        subject = f"`{path}`"
    else:
        subject = "a part of it"
    if isinstance(error, CannotTravel):
        return f"{subject} is {error}"
    return f"{subject} is of type `{type(culprit).__name__}` ({describe(error)})"


def _path_to(culprit: Any, name: str, root: Any) -> str | None:
    """Return the shortest expression, such as `a.b[0]`, that leads to the culprit."""
    queue = collections.deque([(name, root)])
    seen = {id(root)}
    while queue and len(seen) < _CULPRIT_SEARCH_LIMIT:
        path, value = queue.popleft()
        if value is culprit:
            return path
        for step, part in itertools.islice(_parts(value), _CULPRIT_SEARCH_LIMIT):
            if id(part) not in seen:
                seen.add(id(part))
                queue.append((path + step, part))
    return None


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each item and attribute of a value, after the code that selects it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"[{key!r}]", item
    elif isinstance(value, (list, tuple)):
        for position, item in enumerate(value):
            yield f"[{position}]", item
    for name, attribute in getattr(value, "__dict__", {}).items():
        yield f".{name}", attribute
