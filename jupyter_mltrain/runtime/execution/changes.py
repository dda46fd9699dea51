"""Finds what the chief's code has assigned or changed, in its variables and in its modules."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from inspect import ismodule
from typing import Any

from ..values import members
from ..values.identity import has_identity, is_mutable
from ..values.links import Objects
from ..values.module_state import Attribute, Fate, attributes_of
from .fingerprints import fingerprint, fingerprints

# Python's own names, the status of the last `!command`, and the globals that `torch.compile` adds.
_NOT_THE_CODES = re.compile(r"__.*__|_exit_code|__import_\w+|__\w+_\d+(_\w+)?|\w*_\d{9,}_c\d+")
_ABSENT = object()


class Changes:
    """Tells how a namespace has changed. It is made once the inputs are in place."""

    def __init__(self, namespace: dict[str, Any], inputs: list[str], objects: Objects) -> None:
        self.objects = objects
        self._namespace = namespace
        self._before = dict(namespace)
        self._inputs = [name for name in inputs if name in namespace]
        self._tracked: set[int] = set()
        self._fingerprints: dict[str, str | None] = {}
        self._members: list[Any] = []  # what the inputs held at the start
        self._modules: list[str] = []
        self._attributes: dict[str, tuple[Any, str | None]] = {}  # the value and its fingerprint

    def watch(self, groups: list[dict[str, Any]]) -> None:
        """Note the state of the inputs, which are as these groups of the bundle have them."""
        loaded = (each for group in self.objects for each in group.values())
        self._tracked = {id(each) for each in loaded if is_mutable(each)}
        self._fingerprints = fingerprints(
            self._namespace, self._inputs, groups, tracked=self._tracked
        )

    def watch_modules(self, names: Iterable[str]) -> None:
        """Note the state of those of the user's own modules that have been imported.

        It follows `watch`, and notes the inputs' members too, as these modules' classes hold some.
        """
        self._modules = [name for name in names if name in sys.modules]
        for attribute in self._module_attributes():
            self._attributes[attribute.title] = (attribute.value, self._state_of(attribute.value))
        held = self._members_of_inputs().items()
        self._members = [member for key, member in held if key in self._tracked]

    def changed(self) -> list[str]:
        """Return the names that the code has assigned, or whose values it has changed."""
        names = []
        for name, value in list(self._namespace.items()):
            if _NOT_THE_CODES.fullmatch(name):
                continue
            is_assigned = name not in self._before or value is not self._before[name]
            if is_assigned or self._changed_in_place(name):
                names.append(name)
        return names

    def deleted(self) -> list[str]:
        """Return the inputs that the code has deleted."""
        return [name for name in self._inputs if name not in self._namespace]

    def former_values(self) -> dict[str, Any]:
        """Return the inputs that the code changed before it gave their names to other values.

        The notebook may have other names for them.
        """
        return {
            f"former {name}": self._before[name]
            for name in self._fingerprints
            if self._namespace.get(name, _ABSENT) is not self._before[name]
            and self._changed_in_place(name)
        }

    def removed_members(self) -> list[Any]:
        """Return the objects that the code has taken out of the inputs.

        It may have changed them first, and the notebook may hold them elsewhere.
        """
        remaining = self._members_of_inputs() if self._members else {}
        return [member for member in self._members if id(member) not in remaining]

    def attributes(self) -> list[Attribute]:
        """Return the modules' attributes that have changed, and the others that have identity."""
        found = []
        for attribute in self._module_attributes():
            value, state = self._attributes.get(attribute.title, (_ABSENT, None))
            if attribute.value is value:
                attribute.fate = Fate.KEPT if state == self._state_of(value) else Fate.CHANGED
            is_of_interest = attribute.fate is not Fate.KEPT or has_identity(value)
            if is_of_interest and not ismodule(attribute.value):
                found.append(attribute)
        return found

    def _members_of_inputs(self) -> dict[int, Any]:
        return members.of((self._before[name] for name in self._inputs), self._modules)

    def _module_attributes(self) -> list[Attribute]:
        modules = [sys.modules[name] for name in self._modules if name in sys.modules]
        return [attribute for module in modules for attribute in attributes_of(module)]

    def _state_of(self, value: Any) -> str | None:
        return (
            fingerprint(value, self._namespace, tracked=self._tracked)
            if is_mutable(value)
            else None
        )

    def _changed_in_place(self, name: str) -> bool:
        if name not in self._fingerprints:
            return False
        state = fingerprint(self._before[name], self._namespace, tracked=self._tracked)
        return state != self._fingerprints[name]
