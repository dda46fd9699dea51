"""Packs named values, and whatever their functions read, into groups of blobs.

Values that share an object go in one group, so they still share it on arrival. Others go
apart: unchanged data keeps its digest, and one bad value costs only its own group.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from ...errors import describe
from . import arrays, bytecode, loading, mentions, module_state, pickler, sets
from .blobs import Blobs
from .pickler import CannotTravel, Dump, OrderedDump
from .support import ValueSupport

_CULPRIT_SEARCH_LIMIT = 100_000


class Packing:
    """Pickles `roots` and what they lead to. Each root maps to the names that it need not bring.

    `namespace` is the globals of the functions that travel; `values` is where names are found.
    """

    def __init__(
        self,
        roots: Mapping[str, Container[str]],
        namespace: dict[str, Any],
        values: Mapping[str, Any],
        supports: Sequence[ValueSupport],
    ) -> None:
        self.dumps: dict[str, Dump] = {}  # by name, dependencies first
        self.problems: dict[str, str] = {}  # name -> why it cannot travel
        self.read_by: dict[str, FunctionType] = {}  # name -> a function that needs it
        self.mentioned: set[str] = set()  # the names that strings in those functions may stand for
        self._namespace = namespace
        self._values = dict(values)
        self._supports = supports
        self._attempted: dict[str, Dump] = {}
        self._settled: set[str] = set()  # names that have brought along all that they lead to
        for root, not_needed in roots.items():
            self._follow(root, not_needed)

    def add_together(self, values: Mapping[str, Any]) -> dict[str, str]:
        """Add all of these values, or else none. Return why each that cannot travel cannot."""
        self._values.update(values)
        for name in values:
            self._pickle(name)
        problems = {name: self.problems.pop(name) for name in values if name in self.problems}
        if not problems:
            for name in values:
                self._follow(name, ())
        return problems

    def packed_values(self) -> dict[str, Any]:
        return {name: self._values[name] for name in self.dumps}

    def held_ids(self) -> set[int]:
        """Return the ids of the mutable objects that the values hold."""
        dumps = self.dumps.values()
        return {id(each) for dump in dumps for each in dump.mutable_objects().values()}

    def groups(self) -> list[Dump]:
        """Return one pickle for each set of values that share objects or memory."""
        shared = arrays.shared_blocks(each for dump in self.dumps.values() for each in dump.arrays)
        return [self._group(names, shared) for names in self._names_that_share(shared)]

    def _group(self, names: list[str], shared: arrays.Blocks) -> Dump:
        """Return the pickle of these values. That of a lone value will do as it is, as a rule."""
        dumps = [self.dumps[name] for name in names]
        ordered = {}
        if any(dump.has_sets() for dump in dumps):
            ordered = sets.held_by_the_user(self._values[name] for name in names)
        if len(names) == 1 and not ordered and not _blocks_of(dumps[0], shared):
            return dumps[0]
        for dump in dumps:
            dump.release()
        if ordered:
            group = OrderedDump(self._namespace, self._supports, shared_memory=shared)
            group.keep_order(ordered.values())
        else:
            group = Dump(self._namespace, self._supports, shared_memory=shared)
        for name in names:
            group.add(name, self._values[name])
        return group

    def _follow(self, root: str, not_needed: Container[str]) -> None:
        """Pickle a value, and the values that its functions read, and so on."""
        if root in self._settled:
            return
        seen = {root}
        has_skipped = False
        path = [(root, self._names_read_by(root))]
        while path:
            name, reads = path[-1]
            read, function = next(reads, ("", None))
            if not read:
                path.pop()
                if name in self._attempted and name not in self.problems:
                    self.dumps.setdefault(name, self._attempted[name])
            elif read in not_needed:
                has_skipped = True
            else:
                if not function:
                    self.mentioned.add(read)
                elif read != root:
                    self.read_by.setdefault(read, function)
                if read not in seen and read not in self._settled:
                    seen.add(read)
                    path.append((read, self._names_read_by(read)))
        if not has_skipped:
            self._settled |= seen

    def _names_read_by(self, name: str) -> Iterator[tuple[str, FunctionType | None]]:
        """Pickle a value, and yield each name that it leads to, with the function that reads it."""
        if name not in self._values:
            return
        self._pickle(name)
        if name in self.problems:
            return
        for function in self._attempted[name].functions:
            yield from ((read, function) for read in bytecode.global_reads(function.__code__))
            yield from ((word, None) for word in mentions.in_code(function.__code__))

    def _pickle(self, name: str) -> None:
        if name in self._attempted:
            return
        dump = Dump(self._namespace, self._supports)
        self._attempted[name] = dump
        try:
            dump.add(name, self._values[name])
        except Exception as error:
            self.problems[name] = _explain(name, self._values[name], dump.last_seen, error)

    def _names_that_share(self, shared: arrays.Blocks) -> list[list[str]]:
        """Group the names whose values have a mutable object or a block of memory in common."""
        group_of = {name: [name] for name in self.dumps}
        first_holder: dict[int, str] = {}
        for name, dump in self.dumps.items():
            held = [*dump.mutable_objects().values(), *_blocks_of(dump, shared)]
            for other in {first_holder.setdefault(id(value), name) for value in held}:
                smaller, larger = sorted((group_of[name], group_of[other]), key=len)
                if smaller is not larger:
                    larger += smaller
                    group_of.update(dict.fromkeys(smaller, larger))
        ordered: dict[int, list[str]] = {}
        for name in self.dumps:
            ordered.setdefault(id(group_of[name]), []).append(name)
        return list(ordered.values())


def _blocks_of(dump: Dump, shared: arrays.Blocks) -> list[Any]:
    """List the shared blocks of memory that a pickle's arrays lie in."""
    blocks = map(shared.holding, dump.arrays)
    return [block for block in blocks if block is not None]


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
    """Return the variables of a stored group, and every object in it by position.

    What the group holds of modules' state is applied, as far as the context allows.
    """
    buffers = (blobs.buffer(digest) for digest in group["buffers"])
    try:
        values, objects = pickler.load(blobs.read(group["pickle"]), buffers, context)
        return module_state.apply(values, objects, context)
    except Exception as error:
        if not context.in_job or any(name.isidentifier() for name in group["names"]):
            raise
        module_state.report_skipped(group["names"], error)  # the code may not need it
        return {}, {}


def _explain(name: str, value: Any, culprit: Any, error: Exception) -> str:
    """Say which part of a value cannot be pickled, and why."""
    if RecursionError in (type(error), type(error.__cause__)):
        return "it is nested too deeply to be pickled"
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
