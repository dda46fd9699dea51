"""Tells which installed packages provide the modules that code imports, for `--pip auto`."""

from __future__ import annotations

import importlib.metadata
import itertools
import sys
from collections.abc import Iterable

_SENT_WITH_THE_JOB = (__name__.partition(".")[0], "cloudpickle", "__main__")


def requirements_of(modules: Iterable[str]) -> dict[str, str]:
    """Return a pinned requirement for each package in use, by a module that shows its presence."""
    always_there = {*sys.stdlib_module_names, *_SENT_WITH_THE_JOB}
    wanted = sorted(name for name in modules if name.partition(".")[0] not in always_there)
    candidates = importlib.metadata.packages_distributions() if wanted else {}  # it is slow
    requirements: dict[str, str] = {}
    for name in wanted:
        found = _provider_of(name, candidates.get(name.partition(".")[0], []))
        if found is None:
            continue
        module, package = found
        # Under the name of one that came from a URL or a folder, an index may have a stranger's.
        if package.read_text("direct_url.json") is None or _is_from_conda(package):
            release = package.version.partition("+")[0]
            requirements[module] = f"{package.name}=={release}"
    return requirements


def _provider_of(
    module: str, candidates: list[str]
) -> tuple[str, importlib.metadata.Distribution] | None:
    """Return the outermost module of a dotted name that is no shared namespace, and its package."""
    packages = [importlib.metadata.distribution(name) for name in sorted(set(candidates))]
    parts = module.split(".")
    if len(packages) == 1:
        return parts[0], packages[0]
    for path in itertools.accumulate(parts, lambda folder, part: f"{folder}/{part}"):
        own_files = {f"{path}/__init__.py", f"{path}.py"}
        for package in packages:
            if own_files.intersection(map(str, package.files or ())):
                return path.replace("/", "."), package
    return None


def _is_from_conda(package: importlib.metadata.Distribution) -> bool:
    """Tell whether conda has installed it, whose packages name the folder they were built in."""
    return (package.read_text("INSTALLER") or "").strip() == "conda"
