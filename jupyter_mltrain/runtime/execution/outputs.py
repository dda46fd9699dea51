"""Finds what the chief's code assigned or changed, and stores it for the notebook."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
from typing import Any

from .. import frameworks
from ..files import make_folder, write_json
from ..job import Job
from ..values import bytecode, global_state, pack
from ..values.blobs import Blobs, digest_of
from ..values.pickler import Dump
from .summaries import summary

MANIFEST = "outputs/outputs.json"

_SHELL_NAMES = frozenset({"_", "_exit_code", "In", "Out"})


class Changes:
    """Tells how a namespace has changed. It is made once the inputs are in place."""

    def __init__(self, namespace: dict[str, Any], inputs: list[str]) -> None:
        self._namespace = namespace
        self._before = dict(namespace)
        self._inputs = inputs
        self._fingerprints: dict[str, str | None] = {}

    def watch(self, groups: list[dict[str, Any]]) -> None:
        """Note the inputs' state. A lone array's digest is in the bundle, so it is not read."""
        known_digests = {
            group["names"][0]: group["buffers"] for group in groups if _is_lone_buffer(group)
        }
        for name in self._inputs:
            self._fingerprints[name] = self._fingerprint(name, known_digests.get(name))

    def changed(self) -> list[str]:
        """Return the names that the code has assigned, or whose values it has changed."""
        names = []
        for name, value in list(self._namespace.items()):
            if name in _SHELL_NAMES or name.startswith("__"):
                continue
            is_assigned = name not in self._before or value is not self._before[name]
            if is_assigned or self._changed_in_place(name):
                names.append(name)
        return names

    def deleted(self) -> list[str]:
        """Return the inputs that the code has deleted."""
        return [name for name in self._inputs if name not in self._namespace]

    def _changed_in_place(self, name: str) -> bool:
        return name in self._fingerprints and self._fingerprints[name] != self._fingerprint(name)

    def _fingerprint(self, name: str, buffer_digests: list[str] | None = None) -> str | None:
        """Return a digest of a variable's state, or None if it cannot be pickled."""
        dump = Dump(self._namespace, frameworks.value_support(), for_comparison=True)
        try:
            dump.add(name, self._namespace[name])
        except Exception:  # it could be pickled on its way here, so it has changed
            return None
        if buffer_digests is None or len(buffer_digests) != len(dump.buffers):
            buffer_digests = [digest_of(buffer) for buffer in dump.buffers]
        fingerprint = hashlib.sha256(dump.stream.getbuffer())
        fingerprint.update(json.dumps(buffer_digests).encode())
        return fingerprint.hexdigest()


def _is_lone_buffer(group: dict[str, Any]) -> bool:
    return len(group["names"]) == 1 and bool(group["buffers"])


def store(
    job: Job,
    values: dict[str, Any],
    deleted: list[str],
    namespace: dict[str, Any],
    origins: dict[int, tuple[int, int]],
    blobs: Blobs,
    step_details: dict[str, Any] | None,
) -> None:
    """Store the values as blobs, and write their manifest.

    `origins` says, by `id`, which objects are copies of the notebook's: (group, position).
    `step_details` is what else a step's manifest holds.
    """
    # The `f` of a finished `with open(...) as f` is nobody's loss.
    values = {name: value for name, value in values.items() if not _is_closed_file(value)}
    available = {**namespace, **values}
    packing = pack.Packing(
        dict.fromkeys(values, frozenset()), namespace, available, frameworks.value_support()
    )
    groups = [_store_group(dump, origins, blobs) for dump in packing.groups()]
    lost = {name: reason for name, reason in packing.problems.items() if name in values}
    for name, reason in lost.items():
        job.finding(
            "output-skipped",
            f"`{name}` did not come back: {reason}.",
            "If you need it, make it again in the notebook. `--out a,b` names what to bring back.",
        )
    manifest: dict[str, Any] = {
        "names": [name for name in values if name not in lost],
        "deleted": deleted,
        "groups": groups,
        "ambient": blobs.put(global_state.capture(frameworks.value_support())),
    }
    if step_details is not None:
        summaries = {name: summary(name, values[name], job.masker) for name in manifest["names"]}
        manifest.update(step_details, summaries=summaries)
    make_folder(blobs.folder)
    write_json(job.results / MANIFEST, manifest)


def _store_group(dump: Dump, origins: dict[int, tuple[int, int]], blobs: Blobs) -> dict[str, Any]:
    """Store a group. Its entry links its objects to the notebook's, and says what it reads."""
    links = [
        (position, *origins[id(value)])
        for position, value in dump.mutable_objects().items()
        if id(value) in origins
    ]
    reads: set[str] = set()
    for function in dump.functions:
        reads.update(bytecode.global_reads(function.__code__))
    return {**pack.store(dump, blobs), "links": links, "reads": sorted(reads)}


def _is_closed_file(value: Any) -> bool:
    return issubclass(type(value), io.IOBase) and value.closed


def flush_open_files(namespace: dict[str, Any]) -> None:
    """Flush the files that the code has left open, as the process ends without destructors."""
    for value in list(namespace.values()):
        if issubclass(type(value), io.IOBase):
            with contextlib.suppress(OSError, ValueError):
                value.flush()
