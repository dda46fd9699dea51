"""What a notebook held when it left a run to go on, to tell later what has changed since."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ..records.folder import RunFolder
from ..runtime import frameworks
from ..runtime.bundle import Bundle
from ..runtime.execution.fingerprints import fingerprint, fingerprints
from ..runtime.values import global_state
from ..runtime.values.blobs import Blobs
from ..runtime.values.identity import is_mutable
from ..runtime.values.pickler import Dump


def bundles_of(folder: RunFolder) -> list[Bundle]:
    """Return the bundle of a run, or those of its steps. A run from another machine has none."""
    files = [*folder.path.glob("bundle.json"), *sorted(folder.path.glob("bundle.*.json"))]
    return [Bundle.read(file) for file in files]


class _LastingDump(Dump):
    """Leaves out what merely using a value changes, as `predict` does in a model."""

    def reducer_override(self, value: Any) -> Any:
        for support in self._supports:
            state = support.lasting_state(value)
            if state is not None:  # as items, which may lead back to the value
                return dict, (), None, None, iter(state.items())
        return super().reducer_override(value)


class Member(NamedTuple):
    """An attribute of a module or a class, with the value that it has."""

    owner: Any
    name: str
    value: Any

    @property
    def title(self) -> str:
        return f"{self.owner.__name__}.{self.name}"


class Baseline:
    """Knows the state of the variables that a run was given or names, and the others' identity."""

    def __init__(
        self, namespace: dict[str, Any], folder: RunFolder, blobs: Blobs, *, was_sent: bool
    ) -> None:
        """Note the namespace. `was_sent` says that the run's inputs are its present values."""
        bundles = bundles_of(folder)
        groups = [group for bundle in bundles for group in bundle.groups]
        self._inputs = {name for group in groups for name in group["names"]}
        self._watched = set(self._inputs)
        for bundle in bundles:
            self._watched.update(re.findall(r"\w+", bundle.load_program(blobs).source))
        self._namespace = namespace
        self._identities = {name: id(value) for name, value in namespace.items()}
        stored = [group for group in groups if was_sent and len(group["buffers"]) == 1]
        present = self._watched & namespace.keys()
        self._fingerprints = fingerprints(namespace, present, stored, _LastingDump)
        self._owners = owners_of(bundles, [namespace[name] for name in self._fingerprints])
        self._member_states = set(map(self._state, members_of(self._owners)))
        self._global_state = global_state.capture(frameworks.value_support())

    def has_changed(self, name: str) -> bool:
        """Tell whether a variable has been assigned, changed or deleted."""
        if name not in self._namespace:
            return name in self._identities
        value = self._namespace[name]
        if before := self._fingerprints.get(name):
            return before != self._fingerprint(value)
        return self._identities.get(name) != id(value)

    def changed_members(self) -> list[Member]:
        """Return the changed attributes of the user's modules and classes that the run has had."""
        members = members_of(self._owners)
        return [each for each in members if self._state(each) not in self._member_states]

    def _state(self, member: Member) -> tuple[int, str, int, str | None]:
        owner, name, value = member
        digest = self._fingerprint(value) if is_mutable(value) else None
        return id(owner), name, id(value), digest

    def has_global_state_changed(self) -> bool:
        return self._global_state != global_state.capture(frameworks.value_support())

    def accept(self, names: Collection[str]) -> None:
        """Let the run replace what another run has just brought in, unless it began from it."""
        assigned = self._watched.intersection(names) - self._inputs
        self._fingerprints.update(fingerprints(self._namespace, assigned, [], _LastingDump))

    def _fingerprint(self, value: Any) -> str | None:
        return fingerprint(value, self._namespace, pickler=_LastingDump)


def members_of(owners: list[Any]) -> Iterator[Member]:
    """Yield the attributes of these modules and classes, without Python's own."""
    for owner in owners:
        for name, value in list(vars(owner).items()):
            if not name.startswith("__"):
                yield Member(owner, name, value)


def owners_of(bundles: list[Bundle], values: list[Any]) -> list[Any]:
    """Return the user's modules that a run has, their classes, and those among the values."""
    module_names = {name for bundle in bundles for name in bundle.local_modules}
    modules = [sys.modules[name] for name in module_names if name in sys.modules]
    candidates = [*values, *(value for module in modules for value in vars(module).values())]
    classes = {id(value): value for value in candidates if issubclass(type(value), type)}
    homes = {"__main__", *module_names}
    return [*modules, *(each for each in classes.values() if each.__module__ in homes)]
