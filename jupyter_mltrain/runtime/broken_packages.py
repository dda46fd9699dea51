"""Recognizes an error that an installed package raised while it was being imported."""

from __future__ import annotations

import functools
import platform
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

from ..errors import describe

# Compiled packages are built against these, and fail beside a wrong version without naming them.
_BUILT_AGAINST = ("numpy", "google.protobuf")
_OURS = __name__.partition(".")[0]


@dataclass(frozen=True)
class Package:
    """An installed package."""

    module: str  # its name in `import`
    name: str  # its name in `pip install`
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class BrokenImport:
    """An import that failed inside an installed package."""

    packages: list[Package]  # first the one that failed, then the others that may be the cause
    error: str

    @property
    def modules(self) -> list[str]:
        return [package.module for package in self.packages]

    def explain(self, who: str) -> str:
        """Return a sentence about it that begins with `who`, a replica or this machine."""
        broken, *others = self.packages
        python = f"Python {platform.python_version()}"
        beside = f"{', '.join(map(str, others))} and {python}" if others else python
        return f"{who} has {broken}, which fails to import with {beside}: {self.error}"


def find(error: BaseException) -> BrokenImport | None:
    """Return what failed to import, if the error or its cause came from such an import."""
    owners = (_owner_of(Path(file)) for file in reversed(_files_being_imported(error)))
    packages = [package for package in owners if package and package.module != _OURS]
    if not packages:
        return find(error.__cause__) if error.__cause__ else None
    for name in _BUILT_AGAINST:
        file = getattr(sys.modules.get(name), "__file__", None)
        package = _owner_of(Path(file)) if file else None
        if package:
            packages.append(package)
    return BrokenImport(list(dict.fromkeys(packages)), describe(error))


def _files_being_imported(error: BaseException) -> list[str]:
    """List the files whose top level was running, the outermost first."""
    files = [
        frame.f_code.co_filename
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
    ]
    # A file that cannot be compiled, and a library that cannot be loaded, never get a frame.
    if isinstance(error, SyntaxError) and error.filename:
        files.append(error.filename)
    elif isinstance(error, ImportError) and error.path and error.name not in sys.modules:
        files.append(error.path)
    return files


@functools.cache
def _owner_of(file: Path) -> Package | None:
    """Find the package whose installer recorded the file. The user's own files have none."""
    import importlib.metadata

    folders = [folder for folder in sys.path if folder and file.is_relative_to(folder)]
    for folder in folders:
        relative = file.relative_to(folder)
        for distribution in importlib.metadata.distributions(path=[folder]):
            # Not `distribution.files`, which takes seconds for a framework.
            recorded = "\n" + (distribution.read_text("RECORD") or "")
            if f"\n{relative.as_posix()}," in recorded:
                module = relative.parts[0].partition(".")[0]
                return Package(module, distribution.metadata["Name"], distribution.version)
    return None
