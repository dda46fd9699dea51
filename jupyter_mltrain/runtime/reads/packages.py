"""Finds the installed packages behind the modules that a process has used.

`importlib.metadata` takes tenths of a second for that, which is many times an empty trial.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from . import digests, stamps

_METADATA = {".dist-info": "METADATA", ".egg-info": "PKG-INFO"}
_FIRST_PART = re.compile(r"^[^/.,\n]+", re.MULTILINE)
_HEADING_CHARACTERS = 4096
_MOST_REMEMBERED_FOLDERS = 64


class Package(NamedTuple):
    """One installed distribution."""

    name: str
    version: str
    metadata: str  # the path of a file that every installation writes anew
    modules: list[str]  # its top-level ones


def import_folders(entries: Iterable[object]) -> list[str]:
    """Return the folders of an import path, which may hold anything, such as `None`."""
    folders = []
    for entry in list(entries):
        if isinstance(entry, str):
            with contextlib.suppress(OSError):  # the current folder has gone
                folders.append(os.path.abspath(entry))
    return list(dict.fromkeys(folders))


def used(opened: Iterable[str], cache: Path | None) -> tuple[list[Package], list[str]]:
    """Return the packages that are imported or have opened files, and the files that none has."""
    modules = {name for name in list(sys.modules) if "." not in name}
    found: dict[str, Package] = {}
    strays = []
    for folder in import_folders(sys.path):
        in_folder = _packages_in(folder, cache)
        if not in_folder:
            continue
        files = {path for path in opened if path.startswith(f"{folder}/")}
        module_of = {path: _top_level(path[len(folder) + 1 :]) for path in files}
        wanted = modules.union(module_of.values())
        for package in in_folder:
            if package.metadata in files or not wanted.isdisjoint(package.modules):
                found.setdefault(package.name, package)
        owned = {module for package in in_folder for module in package.modules}
        sources = (path for path in files if path.endswith((".py", ".so")))
        strays += [path for path in sources if module_of[path] not in owned]
    return sorted(found.values()), strays


def stamp_of(metadata: str) -> str:
    """Return a stamp of an installation. A new hard link, as uv and conda make, leaves it alone."""
    try:
        return f"{os.stat(metadata).st_mtime_ns} {os.stat(os.path.dirname(metadata)).st_mtime_ns}"
    except OSError:
        return stamps.MISSING


def _top_level(relative_path: str) -> str:
    first = relative_path.partition("/")[0]
    return "" if first.endswith(tuple(_METADATA)) else first.partition(".")[0]


def _packages_in(folder: str, cache: Path | None) -> list[Package]:
    """Return the packages in a folder of the import path."""
    try:
        return _list_packages(folder, cache, os.stat(folder).st_mtime_ns)
    except OSError:
        return []


@functools.lru_cache(_MOST_REMEMBERED_FOLDERS)
def _list_packages(folder: str, cache: Path | None, modified: int) -> list[Package]:
    """Read a folder. `modified` is only a key of the cache, which a warm server's forks inherit."""
    names = sorted(name for name in os.listdir(folder) if name.endswith(tuple(_METADATA)))
    if not names:
        return []
    file = digests.cache_file(cache, f"packages in {folder}")
    stored = digests.load(file)
    if stored.get("names") != names:
        described = filter(None, map(functools.partial(_describe, folder), names))
        stored = {"names": names, "packages": list(described)}
        digests.save(file, stored)
    return [Package(*fields) for fields in stored["packages"]]


def _describe(folder: str, entry: str) -> Package | None:
    """Read a package from its folder of metadata."""
    info = Path(folder, entry)
    metadata = info / _METADATA[info.suffix] if info.is_dir() else info
    heading = _text(metadata, _HEADING_CHARACTERS)
    name = re.search(r"^Name: *(\S+)", heading, re.MULTILINE)
    version = re.search(r"^Version: *(\S+)", heading, re.MULTILINE)
    if not (name and version):
        return None
    modules = set(_FIRST_PART.findall(_text(info / "top_level.txt") or _text(info / "RECORD")))
    modules.add(name[1].lower().replace("-", "_"))  # an editable one lists no files
    modules.discard("__pycache__")
    return Package(name[1], version[1], str(metadata), sorted(filter(str.isidentifier, modules)))


def _text(path: Path, most: int = -1) -> str:
    with contextlib.suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return file.read(most)
    return ""


def importable(folder: str, modules: Iterable[str]) -> list[str]:
    """Return the names in a folder that could be any of these modules."""
    wanted = set(modules)
    names = [name for name in stamps.names_in(folder) if name.partition(".")[0] in wanted]
    return [name for name in names if "." not in name or name.endswith((".py", ".so"))]
