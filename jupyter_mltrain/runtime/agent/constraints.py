"""Keeps pip from replacing the image's NumPy and frameworks, or what they depend on."""

from __future__ import annotations

import importlib.metadata
import re
import sys
from pathlib import Path

from .. import frameworks

# The builds in a row install the same module, so one would hide another.
_PROTECTED = (
    ("numpy",),
    *(builds for library in frameworks.LIBRARIES for builds in library.packages.builds),
)


def name_of(requirement: str) -> str:
    """Return the normalized name of the package that a requirement asks for."""
    name = re.split(r"[^\w.-]", requirement.strip())[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def protect(overlay: Path, requirements: list[str]) -> list[str]:
    """Return pip's constraints for installing into `overlay`. What is asked for by name is free."""
    requested = {name_of(requirement) for requirement in requirements}
    pins: dict[str, str] = {}
    bounds: list[str] = []
    for builds in _PROTECTED:
        installed = _installed(builds, overlay)
        if not installed or requested.intersection(builds):
            continue
        first = next(iter(installed.values()))
        for name in builds:
            if name not in installed:
                _mark_installed(name, first.version, overlay)
            pins[name] = installed.get(name, first).version
        for distribution in installed.values():
            bounds += _bounds_on_dependencies(distribution)

    # The user's choice and the image's stand, even outside the bounds of another package.
    decided = requested | pins.keys()
    bounds = [bound for bound in bounds if name_of(bound) not in decided]
    return [f"{name}=={version}" for name, version in pins.items()] + bounds


def _installed(names: tuple[str, ...], overlay: Path) -> dict[str, importlib.metadata.Distribution]:
    """Return those of these packages that the overlay or the image has, by name."""
    installed = {}
    for name in names:
        found = importlib.metadata.distributions(name=name, path=[str(overlay), *sys.path])
        if distribution := next(iter(found), None):
            installed[name] = distribution
    return installed


def _mark_installed(name: str, version: str, overlay: Path) -> None:
    """Tell pip that `tensorflow` is there, say, in an image that has it as `tensorflow-cpu`."""
    folder = overlay / f"{name.replace('-', '_')}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (folder / "RECORD").touch()


def _bounds_on_dependencies(distribution: importlib.metadata.Distribution) -> list[str]:
    """Return what a package always requires, as constraints."""
    return [
        re.sub(r"\[.*?\]", "", requirement)  # a constraint cannot have extras
        for requirement in distribution.requires or ()
        if not re.search(r"\bextra *==", requirement)
    ]
