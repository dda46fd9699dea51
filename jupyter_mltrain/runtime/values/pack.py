"""Packs named values, and whatever their functions read, into groups of blobs.

Values that share an object go in one group, so they still share it on arrival. Others go
apart: unchanged data keeps its digest, and one bad value costs only its own group.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from ...errors import describe
from . import bytecode, loading, pickler
from .blobs import Blobs
from .pickler import CannotTravel, Dump

_CULPRIT_SEARCH_LIMIT = 100_000


@dataclass
class Packing:
    dumps: dict[str, Dump] = field(default_factory=dict)  # by name, dependencies first
    problems: dict[str, str] = field(default_factory=dict)  # name -> why it cannot travel
    read_by: dict[str, FunctionType] = field(default_factory=dict)  # a function that needs it

    def groups(self, namespace: dict[str, Any], values: Mapping[str, Any]) -> list[Dump]:
        groups = []
        for names in self._names_that_share():
            dump = self.dumps[names[0]]
            if len(names) > 1:
                dump = Dump(namespace)
                for name in names:
                    self.dumps[name].release()
                for name in names:
                    dump.add(name, values[name])
            groups.append(dump)
        return groups

    def _names_that_share(self) -> list[list[str]]:
        group_of = {name: {name} for name in self.dumps}
        first_holder: dict[int, str] = {}
        for name, dump in self.dumps.items():
            held = dump.mutable_objects().values()
            for other in {first_holder.setdefault(id(value), name) for value in held}:
                merged = group_of[name] | group_of[other]
                group_of.update(dict.fromkeys(merged, merged))
        ordered: dict[int, list[str]] = {}
        for name in self.dumps:
            ordered.setdefault(id(group_of[name]), []).append(name)
        return list(ordered.values())


def pack(
    roots: Mapping[str, frozenset[str]], namespace: dict[str, Any], values: Mapping[str, Any]
) -> Packing:
    """Pickle `roots` and what they lead to. Each root maps to names that it need not bring.

    `namespace` is the globals of the functions that travel; `values` is where names are found.
    """
    packing, attempted = Packing(), dict[str, Dump]()

    def visit(name: str, seen: set[str]) -> None:
        seen.add(name)
        if name not in values or name in packing.problems:
            return
        if name not in attempted:
            dump = attempted[name] = Dump(namespace)
            try:
                dump.add(name, values[name])
            except Exception as error:
                packing.problems[name] = _explain(name, values[name], dump.last_seen, error)
                return
        for function in attempted[name].functions:
            for read in bytecode.global_reads(function.__code__):
                if read not in seen:
                    packing.read_by.setdefault(read, function)
                    visit(read, seen)
        packing.dumps.setdefault(name, attempted[name])

    for root, not_needed in roots.items():
        visit(root, set(not_needed))
    return packing


def store(dump: Dump, blobs: Blobs) -> dict[str, Any]:
    return {
        "names": dump.names,
        "pickle": blobs.put(dump.stream.getbuffer()),
        "buffers": [blobs.put(buffer) for buffer in dump.buffers],
    }


def load(
    group: dict[str, Any], blobs: Blobs, context: loading.Loading
) -> tuple[dict[str, Any], dict[int, Any]]:
    buffers = (blobs.buffer(digest) for digest in group["buffers"])
    return pickler.load(blobs.read(group["pickle"]), buffers, context)


def _explain(name: str, value: Any, culprit: Any, error: Exception) -> str:
    path = _path_to(culprit, name, value)
    subject = "it" if path == name else f"`{path}`" if path else "a part of it"
    if isinstance(error, CannotTravel):
        return f"{subject} is {error}"
    return f"{subject} is of type `{type(culprit).__name__}` ({describe(error)})"


def _path_to(culprit: Any, name: str, root: Any) -> str | None:
    queue, seen = collections.deque([(name, root)]), {id(root)}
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
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, (list, tuple)):
        yield from ((f"[{position}]", item) for position, item in enumerate(value))
    yield from ((f".{key}", item) for key, item in getattr(value, "__dict__", {}).items())
