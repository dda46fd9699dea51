"""Finds what the chief's code assigned or changed, and stores it for the notebook."""

from __future__ import annotations

import contextlib
import gc
import io
import sys
from collections.abc import Iterable
from inspect import ismodule
from typing import Any

from ...errors import Error
from .. import frameworks
from ..bundle import Program
from ..files import make_folder
from ..launch import Launch
from ..values import bytecode, global_state, links, mentions, pack
from ..values.blobs import Blobs
from ..values.identity import is_mutable
from ..values.module_state import Attribute, attributes_of, by_module
from ..values.pickler import Dump
from .fingerprints import fingerprint, fingerprints

MANIFEST = "outputs/outputs.json"
PARTIAL_MANIFEST = "outputs/partial.json"  # of the variables as they were at an error

_SHELL_STATUS = "_exit_code"  # of the last `!command`
_ABSENT = object()


class Changes:
    """Tells how a namespace has changed. It is made once the inputs are in place."""

    def __init__(self, namespace: dict[str, Any], inputs: list[str]) -> None:
        self._namespace = namespace
        self._before = dict(namespace)
        self._inputs = [name for name in inputs if name in namespace]
        self._modules: list[str] = []
        self._attributes: dict[str, tuple[Any, str | None]] = {}  # the value and its fingerprint
        self._fingerprints: dict[str, str | None] = {}

    def watch(self, groups: list[dict[str, Any]]) -> None:
        """Note the state of the inputs, which are as these groups of the bundle have them."""
        self._fingerprints = fingerprints(self._namespace, self._inputs, groups)

    def watch_modules(self, names: Iterable[str]) -> None:
        """Note the state of those of the user's own modules that have been imported."""
        self._modules = [name for name in names if name in sys.modules]
        for attribute in self._module_attributes():
            self._attributes[attribute.title] = (attribute.value, self._state_of(attribute))

    def changed_attributes(self) -> list[Attribute]:
        """Return the attributes of those modules that the code has assigned or changed."""
        changed = []
        for attribute in self._module_attributes():
            value, state = self._attributes.get(attribute.title, (_ABSENT, None))
            is_assigned = attribute.value is not value and not ismodule(attribute.value)
            if is_assigned or state != self._state_of(attribute):
                changed.append(attribute)
        return changed

    def _module_attributes(self) -> list[Attribute]:
        modules = [sys.modules[name] for name in self._modules if name in sys.modules]
        return [attribute for module in modules for attribute in attributes_of(module)]

    def _state_of(self, attribute: Attribute) -> str | None:
        value = attribute.value
        return fingerprint(value, self._namespace) if is_mutable(value) else None

    def changed(self) -> list[str]:
        """Return the names that the code has assigned, or whose values it has changed."""
        names = []
        for name, value in list(self._namespace.items()):
            if name == _SHELL_STATUS or (name.startswith("__") and name.endswith("__")):
                continue
            is_assigned = name not in self._before or value is not self._before[name]
            if is_assigned or self._changed_in_place(name):
                names.append(name)
        return names

    def deleted(self) -> list[str]:
        """Return the inputs that the code has deleted."""
        return [name for name in self._inputs if name not in self._namespace]

    def _changed_in_place(self, name: str) -> bool:
        if name not in self._fingerprints:
            return False
        return self._fingerprints[name] != fingerprint(self._namespace[name], self._namespace)


def keeps_partial_outputs(launch: Launch, program: Program) -> bool:
    """Tell whether the chief stores its variables if the code raises."""
    return program.kind != "command" and not program.is_step and not launch.objective


def store(
    values: dict[str, Any],
    deleted: list[str],
    namespace: dict[str, Any],
    inputs: links.Objects,
    blobs: Blobs,
    attributes: Iterable[Attribute] = (),
) -> dict[str, Any]:
    """Store the values as blobs, and return their manifest. Its `lost` says why any is left out.

    `inputs` are the copies of the notebook's objects. `attributes` go back to their modules.
    """
    # The `f` of a finished `with open(...) as f` is nobody's loss.
    values = {name: value for name, value in values.items() if not _is_closed_file(value)}
    available = {**namespace, **values}
    packing = pack.Packing(
        dict.fromkeys(values, frozenset()), namespace, available, frameworks.value_support()
    )
    names = [name for name in values if name not in packing.problems]
    lost = {name: reason for name, reason in packing.problems.items() if name in values}
    lost.pop("_", None)  # by custom, a value that is not wanted
    for module, of_module in by_module(attributes).items():
        if problems := packing.add_together(of_module):
            lost[module] = f"`{min(problems)}`, which the code has changed, cannot travel"
    origins = links.Origins(inputs)
    groups = [_store_group(dump, origins, blobs) for dump in packing.groups()]
    make_folder(blobs.folder)
    return {
        "names": names,
        "lost": lost,
        "deleted": deleted,
        "groups": groups,
        "ambient": blobs.put(global_state.capture(frameworks.value_support())),
    }


def lost_output(name: str, reason: str) -> Error:
    """Return what the user is told of an output that could not be stored."""
    hint = "If you need it, make it again in the notebook. `--out a,b` names what to bring back."
    return Error("output-skipped", f"`{name}` did not come back: {reason}.", hint)


def _store_group(dump: Dump, origins: links.Origins, blobs: Blobs) -> dict[str, Any]:
    """Store a group. Its entry links its objects to the notebook's, and says what it reads."""
    reads: set[str] = set()
    for function in dump.functions:
        reads.update(bytecode.global_reads(function.__code__), mentions.in_code(function.__code__))
    return {**pack.store(dump, blobs), **origins.of(dump), "reads": sorted(reads)}


def _is_closed_file(value: Any) -> bool:
    return issubclass(type(value), io.IOBase) and value.closed


def flush_open_files() -> None:
    """Flush the files that the code has left open, as the process ends without destructors."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, io.IOBase)}
    for file in [each for each in objects if type(each) in kinds]:
        with contextlib.suppress(Exception):  # it is closed, or half made
            file.flush()
