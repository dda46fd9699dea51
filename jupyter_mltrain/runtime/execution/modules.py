"""Imports the user's own modules as they were when the run was submitted."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..values.blobs import Blobs


class _Loader(importlib.abc.SourceLoader):
    """Loads a module from the source that was captured."""

    def __init__(self, path: str, source: bytes) -> None:
        self._path = path
        self._source = source

    def get_filename(self, fullname: str) -> str:
        # The original path, so that a module still finds the data files beside it.
        return self._path

    def get_data(self, path: str) -> bytes:
        return self._source if path == self._path else Path(path).read_bytes()


class _Finder(importlib.abc.MetaPathFinder):
    """Finds the modules that are in the bundle."""

    def __init__(self, modules: dict[str, dict[str, Any]], blobs: Blobs) -> None:
        self._modules = modules
        self._blobs = blobs

    def find_spec(
        self, fullname: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        module = self._modules.get(fullname)
        if module is None:
            return None
        loader = _Loader(module["path"], self._blobs.read(module["blob"]))
        return importlib.util.spec_from_file_location(fullname, module["path"], loader=loader)


def install(modules: dict[str, dict[str, Any]], blobs: Blobs, moved: Callable[[str], str]) -> None:
    """Make `import` find these modules first. `moved` says where each one's path is here."""
    modules = {name: {**module, "path": moved(module["path"])} for name, module in modules.items()}
    for name in modules:
        sys.modules.pop(name, None)  # a namesake that the warm server imported
    sys.meta_path.insert(0, _Finder(modules, blobs))
