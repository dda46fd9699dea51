"""Digests of the state of values, which show whether they have changed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Container, Iterable
from typing import Any

from .. import frameworks
from ..values.blobs import digest_of
from ..values.pickler import Dump


def fingerprint(
    value: Any,
    namespace: dict[str, Any],
    buffer_digests: list[str] | None = None,
    pickler: type[Dump] = Dump,
    tracked: Container[int] = (),
) -> str | None:
    """Return a digest of a value's state, or None if it cannot be pickled.

    It also changes if an object whose id is `tracked` is replaced by an equal one.
    """
    dump = pickler(namespace, frameworks.value_support(), for_comparison=True)
    try:
        dump.add("value", value)
    except Exception:
        return None
    if buffer_digests is None or len(buffer_digests) != len(dump.buffers):
        buffer_digests = [digest_of(buffer) for buffer in dump.buffers]
    digest = hashlib.sha256(dump.stream.getbuffer())
    digest.update(json.dumps(buffer_digests).encode())
    if tracked:
        held = map(id, dump.mutable_objects().values())
        digest.update(json.dumps(sorted(each for each in held if each in tracked)).encode())
    return digest.hexdigest()


def fingerprints(
    namespace: dict[str, Any],
    names: Iterable[str],
    groups: list[dict[str, Any]],
    pickler: type[Dump] = Dump,
    tracked: Container[int] = (),
) -> dict[str, str | None]:
    """Return those of some variables. An array that is alone in a stored group is not read."""
    known = {group["names"][0]: group["buffers"] for group in groups if _is_lone_buffer(group)}
    return {
        name: fingerprint(namespace[name], namespace, known.get(name), pickler, tracked)
        for name in names
    }


def _is_lone_buffer(group: dict[str, Any]) -> bool:
    return len(group["names"]) == 1 and bool(group["buffers"])
