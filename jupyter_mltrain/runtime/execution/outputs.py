"""Stores what the chief's code has assigned or changed, for the notebook."""

from __future__ import annotations

import contextlib
import gc
import io
from typing import Any

from ...errors import Error
from .. import frameworks
from ..bundle import Program
from ..files import make_folder
from ..launch import Launch
from ..values import bytecode, global_state, links, mentions, pack
from ..values.blobs import Blobs
from ..values.module_state import Fate, by_module
from ..values.pickler import Dump
from .changes import Changes

MANIFEST = "outputs/outputs.json"
PARTIAL_MANIFEST = "outputs/partial.json"  # of the variables as they were at an error or a stop


def keeps_partial_outputs(launch: Launch, program: Program) -> bool:
    """Tell whether the chief stores what it has, if the job fails or is stopped."""
    return program.kind != "command" and program.condition_item is None


def store(
    values: dict[str, Any],
    deleted: list[str],
    namespace: dict[str, Any],
    changes: Changes,
    blobs: Blobs,
    *,
    is_step: bool,
) -> dict[str, Any]:
    """Store the values as blobs, and return their manifest. Its `lost` says why any is left out."""
    # The `f` of a finished `with open(...) as f` is nobody's loss.
    values = {name: value for name, value in values.items() if not _is_closed_file(value)}
    available = {**namespace, **values}
    packing = pack.Packing(
        dict.fromkeys(values, frozenset()), namespace, available, frameworks.value_support()
    )
    names = [name for name in values if name not in packing.problems]
    lost = {name: reason for name, reason in packing.problems.items() if name in values}
    lost.pop("_", None)  # by custom, a value that is not wanted
    if not is_step:  # whose outputs never update the notebook's objects
        lost |= _add_changes_beyond_variables(packing, changes)
    origins = links.Origins(changes.objects)
    groups = [_store_group(dump, origins, blobs) for dump in packing.groups()]
    make_folder(blobs.folder)
    return {
        "names": names,
        "lost": lost,
        "deleted": deleted,
        "groups": groups,
        "ambient": blobs.put(global_state.capture(frameworks.value_support())),
    }


def _add_changes_beyond_variables(packing: pack.Packing, changes: Changes) -> dict[str, str]:
    """Pack the changed objects that no output holds. Return what is lost, and why."""
    for name, value in changes.former_values().items():
        packing.add_together({name: value})
    if removed := changes.removed_members():
        packing.add_together({"removed members": removed})
    attributes = changes.attributes()
    lost = {}
    changed = [each for each in attributes if each.fate is not Fate.KEPT]
    for module, of_module in by_module(changed).items():
        if problems := packing.add_together(of_module):
            lost[module] = f"`{min(problems)}`, which the code has changed, cannot travel"
    kept = [each for each in attributes if each.fate is Fate.KEPT]
    held = packing.held_ids() if kept else set()
    for attribute in kept:
        if id(attribute.value) in held:  # such as a module's sentinel
            packing.add_together({attribute.title: attribute})
    return lost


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
    # Asking the abstract class itself would visit all its subclasses for each kind.
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, io.IOBase.__bases__)}
    for file in [each for each in objects if type(each) in kinds]:
        with contextlib.suppress(Exception):  # it is closed, or half made
            file.flush()
