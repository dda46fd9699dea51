"""Finds the volumes that a pod's code has used. Nobody outside the pod can see them change."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..storage import layout
from .accesses import Accesses

# What is mounted there is ours, the GPU driver's or Argo's.
_NO_VOLUMES = (
    *(f"{layout.LOCAL}/", f"{layout.SECRET}/", f"{layout.CLAIM}/"),
    *("/usr/lib", "/usr/bin/", "/usr/local/nvidia/", "/run/nvidia"),
    *("/run/argo/", "/var/run/argo/"),
)
_ESCAPE = re.compile(r"\\([0-7]{3})")


def used(accesses: Accesses) -> list[str]:
    """Return where the volumes are mounted whose files may be inputs or outputs of the code."""
    mounts = dict(_mounts())
    real_folder = functools.cache(os.path.realpath)
    found = set()
    for path in {*accesses.read, *accesses.seen, *accesses.written, *accesses.appended}:
        folder, name = os.path.split(path)
        is_link = os.path.islink(path)
        real = os.path.realpath(path) if is_link else os.path.join(real_folder(folder), name)
        for point, starts_empty in mounts.items():
            is_inside = f"{real}/".startswith(f"{point}/")
            if is_inside and (path in accesses.read or not starts_empty):
                found.add(point)
    return sorted(found)


def _mounts() -> Iterator[tuple[str, bool]]:
    """Yield each mount point, and whether what is there was made for this pod."""
    for line in Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines():
        mount, _, file_system = line.partition(" - ")
        _, _, _, source, point, options = mount.split()[:6]
        point = _ESCAPE.sub(lambda match: chr(int(match[1], 8)), point)
        if point != "/" and not f"{point}/".startswith(_NO_VOLUMES):
            is_memory = file_system.startswith("tmpfs") and options.startswith("rw")
            yield point, is_memory or "kubernetes.io~empty-dir" in source
