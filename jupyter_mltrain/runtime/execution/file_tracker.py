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

Stamp = Optional[list[int]]  # None if the file is not there

_MOST_FILES = 10_000
_LONGEST_TEXT = 1000
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/lib", "/usr/share")
_FILE_NAME = re.compile(r"[\w./-]*\w\.[a-z]\w{0,7}")
_CLUTTER = re.compile(r"\..*|__pycache__|.*\.ipynb")


def stamp(path: str) -> Stamp:
    """Return a file's size and time, or a checksum of a folder's names.

    A folder's time would not do, as saving a notebook changes it.
    """
    try:
        if Path(path).is_dir():
            entries = (entry.name for entry in Path(path).iterdir())
            names = sorted(name for name in entries if not _CLUTTER.fullmatch(name))
            return [zlib.crc32(repr(names).encode())]
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns]


class FileTracker:
    """Notes what Python opens, through an audit hook.

    A library in C passes the hook by, so files that the step only names count too.
    """

    def __init__(self, own_folder: Path, mask: Masker) -> None:
        self._mask = mask
        self._ignored_prefixes = tuple(f"{each}/" for each in [own_folder, *ignored_folders()])
        self._read: dict[str, Stamp] = {}  # as they were when first opened
        self._written: set[str] = set()
        self._appended: set[str] = set()  # logs, which are nobody's input
        self._has_stopped = False  # an audit hook cannot be removed
        sys.addaudithook(self._on_audit_event)

    def finish(self, source: str, values: list[Any]) -> dict[str, Any]:
        """Stop, and return the files for the step's manifest. `values` are all that it holds."""
        self._has_stopped = True
        stamps = self._named_files(source, values)
        stamps.update(self._read)
        made = self._written | self._appended
        listed_parents = {str(Path(path).parent) for path in made} & self._read.keys()
        changed_by_step = made | listed_parents
        for path in changed_by_step | self._read.keys():
            current = stamp(path)
            has_existed = bool(stamps.get(path)) or path in changed_by_step
            was_temporary = has_existed and current is None
            if path in self._appended or was_temporary:
                stamps.pop(path, None)
            elif path in changed_by_step:  # its own writing is no change
                stamps[path] = current
        return {"files": stamps, "written": sorted(self._written & stamps.keys())}

    def _named_files(self, source: str, values: list[Any]) -> dict[str, Stamp]:
        """Return the stamps of the files that the step's code and values seem to name."""
        stamps = {}
        for text in texts_in(source, values):
            has_secret = self._mask.text(text) != text
            if has_secret:
                continue
            for word in {text, *text.split()}:
                path = self._tracked_path(word)
                if path and (_FILE_NAME.fullmatch(word) or os.path.isfile(path)):  # noqa: PTH113
                    stamps[path] = stamp(path)
        return stamps

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Note a file that is opened or a folder that is listed, unless an import does it."""
        if event not in ("open", "os.listdir", "os.scandir") or self._has_stopped:
            return
        path = self._tracked_path("." if arguments[0] is None else arguments[0])
        is_full = len(self._read) + len(self._written) >= _MOST_FILES
        if not path or is_full or "importlib" in sys._getframe(1).f_code.co_filename:
            return
        flags = arguments[2] if event == "open" else os.O_RDONLY
        is_writing = flags & (os.O_WRONLY | os.O_RDWR)
        if is_writing and flags & os.O_APPEND:
            self._appended.add(path)
        elif is_writing:
            self._written.add(path)
        elif path not in self._read:
            self._read[path] = None  # stamping a folder lists it, which calls this hook again
            self._read[path] = stamp(path)

    def _tracked_path(self, value: Any) -> str | None:
        """Return a value as an absolute path, or None if it is no path or is ignored."""
        if not _is_text(value) or len(str(value)) >= _LONGEST_TEXT:
            return None
        with contextlib.suppress(OSError):  # the current folder may have gone
            path: str = os.path.abspath(value)  # noqa: PTH100 (it runs for every file)
            if not f"{path}/".startswith(self._ignored_prefixes):
                return path
        return None


def ignored_folders() -> list[str]:
    """Return the folders of caches, of installed packages and of the system."""
    cache_names = [".cache", ".config", ".ipython"]
    for library in frameworks.LIBRARIES:
        cache_names += library.cache_folders
    caches = [f"{Path.home()}/{name}" for name in cache_names]
    installed = [sys.prefix + "/lib", sys.base_prefix + "/lib", site.getusersitepackages()]
    return [*caches, *installed, *_SYSTEM_FOLDERS]


def texts_in(source: str, values: list[Any]) -> set[str]:
    """Return the short texts among the values, in the source and in the notebook's functions."""
    nodes = ast.walk(ast.parse(source))
    found = [node.value for node in nodes if isinstance(node, ast.Constant)]
    for value in values:
        if type(value) is FunctionType and value.__code__.co_filename.startswith("<cell "):
            for scope in bytecode.walk(value.__code__):
                found.extend(scope.co_consts)
            found.extend(value.__defaults__ or ())
            found.extend((value.__kwdefaults__ or {}).values())
    texts = (str(each) for each in [*found, *values] if _is_text(each))
    return {text for text in texts if len(text) < _LONGEST_TEXT}


def _is_text(value: Any) -> bool:
    return issubclass(type(value), (str, PurePath))  # `isinstance` could run a proxy's code
