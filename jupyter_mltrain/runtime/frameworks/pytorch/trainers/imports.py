"""Calls back once a module has been imported, so that no job imports a library that it lacks."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ...patching import replaces


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Give `callback` the module now if it has been imported, and else as soon as it is."""
    if module := sys.modules.get(name):
        callback(module)
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.waiting[name] = callback


class _Finder(importlib.abc.MetaPathFinder):
    """Lets the other finders find a module, and adds the callback to its loader."""

    def __init__(self) -> None:
        self.waiting: dict[str, Callable[[ModuleType], None]] = {}

    def find_spec(
        self, fullname: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        callback = self.waiting.pop(fullname, None)  # so that the other finders are asked
        if callback is None:
            return None
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self.waiting[fullname] = callback  # the caller may only ask whether it is installed
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):

            @replaces(spec.loader, "exec_module")
            def exec_module(original: Any, module: ModuleType) -> None:
                original(module)
                if self.waiting.pop(fullname, None):
                    callback(module)

        return spec


_FINDER = _Finder()
