"""The files that a local step has used. It is reused only while they stay as they were."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import site
import sys
import zlib
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any, Optional

from .. import frameworks
from ..masking import Masker
from ..values import bytecode

Stamp = Optional[list[int]]  # None if it is not there

_MOST_FILES, _LONGEST_TEXT = 10_000, 1000
_OF_THE_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/lib", "/usr/share")
_FILE_NAME = re.compile(r"[\w./-]*\w\.[a-z]\w{0,7}")
_CLUTTER = re.compile(r"\..*|__pycache__|.*\.ipynb")


def stamp(path: str) -> Stamp:
    """A file's size and time. Of a folder, its names, as saving a notebook changes its time."""
    try:
        if Path(path).is_dir():
            names = sorted(p.name for p in Path(path).iterdir() if not _CLUTTER.fullmatch(p.name))
            return [zlib.crc32(repr(names).encode())]
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns]


class FileTracker:
    """Hears what Python opens. A library in C is not heard, so files that are named count too."""

    def __init__(self, ours: Path, mask: Masker) -> None:
        self._mask = mask
        names = [".cache", ".config", ".ipython"]
        names += [name for each in frameworks.LIBRARIES for name in each.cache_folders]
        caches = [f"{Path.home()}/{name}" for name in names]
        installed = [sys.prefix + "/lib", sys.base_prefix + "/lib", site.getusersitepackages()]
        folders = [ours, *caches, *installed, *_OF_THE_SYSTEM]
        self._ignored = tuple(f"{folder}/" for folder in folders)
        self._read: dict[str, Stamp] = {}  # as they were when first opened
        self._written: set[str] = set()
        self._appended: set[str] = set()  # logs, which are nobody's input
        self._is_deaf = False
        sys.addaudithook(self._hear)

    def account(self, source: str, values: list[Any]) -> dict[str, Any]:
        """For the step's manifest. `values` are what it was given and what it has left."""
        self._is_deaf = True
        found = {}
        for text in _texts(source, values):
            for word in {text, *text.split()} if self._mask.text(text) == text else ():
                path = self._path(word)
                if path and (_FILE_NAME.fullmatch(word) or os.path.isfile(path)):  # noqa: PTH113
                    found[path] = stamp(path)
        found.update(self._read)
        made = self._written | self._appended
        own = made | {str(Path(path).parent) for path in made} & self._read.keys()
        for path in own | self._read.keys():
            now = stamp(path)
            if path in self._appended or (now is None and (found.get(path) or path in own)):
                found.pop(path, None)  # a log, or something temporary
            elif path in own:  # its own writing is no change
                found[path] = now
        return {"files": found, "written": sorted(self._written & found.keys())}

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.listdir", "os.scandir") or self._is_deaf:
            return
        path = self._path("." if arguments[0] is None else arguments[0])
        is_full = len(self._read) + len(self._written) >= _MOST_FILES
        if not path or is_full or "importlib" in sys._getframe(1).f_code.co_filename:
            return
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            (self._appended if arguments[2] & os.O_APPEND else self._written).add(path)
        elif path not in self._read:
            self._read[path] = None  # stamping a folder lists it, which is heard too
            self._read[path] = stamp(path)

    def _path(self, value: Any) -> str | None:
        with contextlib.suppress(OSError):  # the current folder may have gone
            if issubclass(type(value), (str, PurePath)) and len(str(value)) < _LONGEST_TEXT:
                path = os.path.abspath(value)  # noqa: PTH100 (it runs for every file)
                return None if f"{path}/".startswith(self._ignored) else path
        return None


def _texts(source: str, values: list[Any]) -> set[str]:
    found = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    for value in values:
        if type(value) is FunctionType and value.__code__.co_filename.startswith("<cell "):
            found += [c for scope in bytecode.walk(value.__code__) for c in scope.co_consts]
            found += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    texts = (str(each) for each in (*found, *values) if issubclass(type(each), (str, PurePath)))
    return {text for text in texts if len(text) < _LONGEST_TEXT}
