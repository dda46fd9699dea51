"""Notes which variables of the environment a step reads, and says which it may have read."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from ..variables import INCIDENTAL, READ_AT_IMPORT
from . import places
from .report import Report

_LIKE_A_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]+\b")
_MAPPED_LIBRARY = re.compile(r" (/[^\n]*\.so[.\d]*)$", re.MULTILINE)
_MAPPINGS = ("os", "posixpath", "collections.abc", "_collections_abc")  # they read for a caller
_SHORTEST_PREFIX = 3
# A kernel sets these for its display, or TensorFlow as it loads. A clone from the panel has none.
_OF_A_KERNEL = re.compile(
    r"TERM|(CLI|FORCE_)COLOR(_FORCE)?|(GIT_)?PAGER|MPLBACKEND|PYDEVD_.*|HDF5_PLUGIN_PATH"
)


class EnvironmentReads:
    """Notes what is read through `os.environ`, from now on."""

    def __init__(self) -> None:
        self.reads_any = False
        self._names: set[str] = set()
        self._own_names: set[str] = set()
        environ: Any = type(os.environ)
        get = environ.__getitem__
        iterate = environ.__iter__

        def noting_get(mapping: Any, key: Any) -> Any:
            if isinstance(key, (str, bytes)):
                self._note(os.fsdecode(key), sys._getframe(1))
            return get(mapping, key)

        def noting_iterate(mapping: Any) -> Iterator[Any]:
            self.reads_any = True
            keys: Iterator[Any] = iterate(mapping)
            return keys

        environ.__getitem__ = noting_get
        environ.__iter__ = noting_iterate

    def _note(self, name: str, frame: FrameType | None) -> None:
        self._names.add(name)
        while frame and frame.f_globals.get("__name__") in _MAPPINGS:
            frame = frame.f_back
        if frame and places.is_own_code(frame.f_code.co_filename):
            self._own_names.add(name)

    def add_to(self, report: Report, code: str) -> None:
        """Fill in a report. C code may read the variables that the step's code names."""
        libraries = _loaded_libraries()
        has_own_library = any(
            not path.startswith(places.installed()) and places.is_data(path) for path in libraries
        )
        report.variables = sorted(self._names.union(_LIKE_A_VARIABLE.findall(code)))
        report.own_variables = sorted(self._own_names)
        report.reads_any_variable = self.reads_any or has_own_library
        names = (os.path.basename(path).partition(".")[0].lower() for path in libraries)
        report.libraries = sorted({name for name in names if name.startswith("lib")})


def _loaded_libraries() -> set[str]:
    with contextlib.suppress(OSError):
        mappings = Path("/proc/self/maps").read_text(errors="surrogateescape")
        return set(_MAPPED_LIBRARY.findall(mappings))
    return set()


def may_have_read(report: Report, name: str) -> bool:
    """Tell whether a variable is an input of the worker that has made this report."""
    if name in report.own_variables:
        return True
    if INCIDENTAL.match(name) or _OF_A_KERNEL.fullmatch(name):
        return False
    if report.reads_any_variable or name in report.variables or READ_AT_IMPORT.match(name):
        return True
    # A library in C reads its variables unseen, and names them after itself: HDF5_…, GDAL_….
    prefix = name.partition("_")[0].lower()
    users = (*report.libraries, *map(str.lower, report.packages))
    return len(prefix) >= _SHORTEST_PREFIX and any(prefix in user for user in users)
