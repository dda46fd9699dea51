"""The report of what one worker has read, which is kept in its run's folder."""

from __future__ import annotations

import base64
import itertools
import json
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ..events import Event, FileSent
from ..files import write_atomically
from ..launch import Launch
from ..masking import Masker
from ..storage import layout
from . import digests, packages, places, sockets, stamps, volumes
from .accesses import Accesses

FOLDER = "reads"

_MOST_BYTES_IN_A_HURRY = 64 << 20  # and in a pod, which has nowhere to keep digests
_MOST_FILES_FROM_A_POD = 2000  # as its report goes through its log


@dataclass
class Report:
    """What a worker has used. Paths are absolute, and have the stamps of `stamps.of`."""

    is_from_a_pod: bool = False  # so its files cannot be looked at again, and have no stamps
    data: dict[str, str] = field(default_factory=dict)  # the digests of those read that are data
    data_left_out: int = 0  # how many more there are
    packages: dict[str, str] = field(default_factory=dict)  # their versions
    read: dict[str, str] = field(default_factory=dict)
    listed: dict[str, list[str]] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)  # as it has left them
    appended: dict[str, int] = field(default_factory=dict)  # the sizes that it has left
    is_watched: bool = True  # by the kernel. Otherwise only Python's own reads are known
    # Only a step has the rest.
    seen: dict[str, str] = field(default_factory=dict)
    installations: dict[str, list[str]] = field(default_factory=dict)  # by package: path and stamp
    modules: list[str] = field(default_factory=list)  # that it has tried to import
    searched: dict[str, list[str]] = field(default_factory=dict)  # by folder: the modules there
    variables: list[str] = field(default_factory=list)  # of the environment, that it has read
    own_variables: list[str] = field(default_factory=list)  # those that the user's code has read
    reads_any_variable: bool = False
    libraries: list[str] = field(default_factory=list)  # in C, which read variables unseen
    default_settings: dict[str, str] = field(default_factory=dict)  # of libraries, as digests
    draws: bool = False  # random numbers from a global generator
    connections: dict[str, str] = field(default_factory=dict)  # see `Accesses`
    listeners: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def for_manifest(self) -> dict[str, Any]:
        """Return the files that show whether steps which run side by side have shared one."""
        written = [
            path for path, stamp in self.written.items() if stamps.size_in(stamp) is not None
        ]
        missing = (path for path, stamp in self.seen.items() if stamp == stamps.MISSING)
        return {
            "files": sorted({*self.read, *self.seen, *written}),
            "folders": sorted({*self.listed, *missing}),
            "written": written,
        }

    @classmethod
    def read_from(cls, path: Path) -> Report:
        """Read a report. Raise `OSError` or `ValueError` if it is missing or damaged."""
        stored = json.loads(path.read_bytes())
        empty = cls()
        if not isinstance(stored, dict):
            raise ValueError("it is no report")
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        if any(type(value) is not type(getattr(empty, name)) for name, value in known.items()):
            raise ValueError("it is no report")
        return cls(**known)


def new_account(launch: Launch) -> Accesses:
    """Return an empty account, which leaves the run's own files out."""
    own = (launch.results, launch.scratch, launch.search_scratch, launch.blobs, launch.bundle)
    return Accesses(tuple(f"{folder}/" for folder in own if folder))


def fill_caches(launch: Launch) -> None:
    """Look up what every report of this machine needs, before the processes that make them fork."""
    places.installed()
    packages.used((), _cache_of(launch))


def _cache_of(launch: Launch) -> Path | None:
    return None if launch.host else Path(launch.blobs).parent / digests.CACHE_FOLDER


def make(accesses: Accesses, launch: Launch, *, is_hurried: bool = False) -> Report:
    """Return the report of an account. With `is_hurried`, fewer files are read for digests."""
    is_in_a_pod = bool(launch.host)
    home = Path(launch.blobs).parent
    cache = _cache_of(launch)
    used, strays = packages.used(accesses.installed, cache)
    report = Report(is_from_a_pod=is_in_a_pod, doubts=list(accesses.doubts))
    report.packages = {"python": platform.python_version()}
    report.packages |= {package.name: package.version for package in used}
    report.connections = sockets.beyond_peers(accesses.connections, launch)
    report.listeners = sorted(accesses.listeners)

    left_out = (f"{layout.SECRET}/", f"{layout.USER_SECRETS}/", f"{home}/key")
    data = {
        path: stamp
        for path, stamp in sorted(accesses.read.items())
        if places.is_data(path) and not path.startswith(left_out)
    }
    most_bytes = _MOST_BYTES_IN_A_HURRY if is_in_a_pod or is_hurried else digests.MOST_BYTES
    if is_in_a_pod:
        report.data_left_out = max(len(data) - _MOST_FILES_FROM_A_POD, 0)
        data = dict(itertools.islice(data.items(), _MOST_FILES_FROM_A_POD))
    found = digests.of_files(data, cache, most_bytes)
    report.data = {_in_notebook(path, launch): digest for path, digest in found.items()}

    if is_in_a_pod:
        report.doubts += [f"it uses the volume at {point}" for point in volumes.used(accesses)]
    else:
        _add_stamps(report, accesses)
        report.seen |= {path: stamps.of(path) for path in strays}
        report.installations = {
            package.name: [package.metadata, packages.stamp_of(package.metadata)]
            for package in used
        }
    return report


def _add_stamps(report: Report, accesses: Accesses) -> None:
    """Add what it takes to tell later whether any of the files has changed."""
    report.listed = accesses.listed
    appended = sorted(accesses.appended.keys() - accesses.written)
    report.appended = {path: stamps.size_in(stamps.of(path)) or 0 for path in appended}
    report.written = {path: stamps.of(path) for path in sorted(accesses.written)}
    report.seen = dict(accesses.seen)
    for path, stamp in accesses.read.items():
        is_updated_cache = path.startswith(places.caches()) and stamps.of(path) != stamp
        if is_updated_cache:
            report.written[path] = stamps.of(path)
        else:
            report.read[path] = stamp


def _in_notebook(path: str, launch: Launch) -> str:
    """Return where a file that was sent to a pod is on the machine that has sent it."""
    if launch.moved_from and path.startswith(f"{launch.moved_to}/"):
        return os.path.join(launch.moved_from, path[len(launch.moved_to) + 1 :])
    return path


def store(
    report: Report,
    launch: Launch,
    rank: int,
    attempt: int,
    mask: Masker,
    emit: Callable[[Event], None],
) -> None:
    """Put a report in the run's folder, from a pod by way of its log."""
    content = json.dumps(vars(report)).encode()
    if mask.text(content.decode()) != content.decode():
        content = json.dumps(vars(_masked(report, mask))).encode()
    name = f"{FOLDER}/{launch.replica}.{rank}.{attempt}.json"
    if launch.host:
        emit(FileSent(name, base64.b64encode(content).decode()))
    else:
        path = Path(launch.results, name)
        path.parent.mkdir(mode=0o700, exist_ok=True)  # but not a run that has been deleted
        write_atomically(path, content)


def _masked(report: Report, mask: Masker) -> Report:
    """Return a report without its secrets. A file whose path has one then counts as changed."""
    changes: dict[str, Any] = {}
    for name, value in vars(report).items():
        if isinstance(value, dict):
            changes[name] = {mask.text(key): mask.data(item) for key, item in value.items()}
        else:
            changes[name] = mask.data(value)
    return replace(report, **changes)
