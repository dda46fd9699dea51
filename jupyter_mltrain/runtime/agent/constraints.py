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
    *(builds for each in frameworks.LIBRARIES for builds in each.packages.builds),
    ("jax",),
    ("jaxlib",),
)


def name_of(requirement: str) -> str:
    name = re.split(r"[^\w.-]", requirement.strip())[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def protect(overlay: Path, requirements: list[str]) -> list[str]:
    """Return pip's constraints for installing into `overlay`. What is asked for by name is free."""
    named = set(map(name_of, requirements))
    pins: dict[str, str] = {}
    bounds: list[str] = []
    for builds in _PROTECTED:
        present = {name: found for name in builds if (found := _find(name, overlay))}
        if not present or named.intersection(builds):
            continue
        first = next(iter(present.values()))
        for name in builds:
            if name not in present:
                _mark_installed(name, first.version, overlay)
            pins[name] = present.get(name, first).version
        for distribution in present.values():
            bounds += _bounds_on_dependencies(distribution)
    # The user's choice and the image's stand, even outside the bounds of another package.
    bounds = [bound for bound in bounds if name_of(bound) not in {*named, *pins}]
    return [*(f"{name}=={version}" for name, version in pins.items()), *bounds]


def _find(name: str, overlay: Path) -> importlib.metadata.Distribution | None:
    found = importlib.metadata.distributions(name=name, path=[str(overlay), *sys.path])
    return next(iter(found), None)


def _mark_installed(name: str, version: str, overlay: Path) -> None:
    """Tell pip that `tensorflow` is there, say, in an image that has it as `tensorflow-cpu`."""
    folder = overlay / f"{name.replace('-', '_')}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (folder / "RECORD").touch()


def _bounds_on_dependencies(distribution: importlib.metadata.Distribution) -> list[str]:
    always = (each for each in distribution.requires or () if not re.search(r"\bextra *==", each))
    return [re.sub(r"\[.*?\]", "", each) for each in always]  # a constraint cannot have extras
