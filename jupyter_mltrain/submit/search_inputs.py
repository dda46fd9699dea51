"""Digests of the data and the functions that a search's scores rest on, for `--resume`."""

from __future__ import annotations

import ast
import contextlib
import itertools
import os
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..capture import parameters, scope
from ..capture.bundling import Capture
from ..capture.sources import Code
from ..pipelines import cache
from ..runtime import fields
from ..runtime.bundle import FUNCTION_NAME
from ..runtime.execution.fingerprints import fingerprint
from ..runtime.values.blobs import digest_of
from . import value_digests

_MOST_FILES = 2000  # of one folder
_MOST_BYTES_READ = 32 << 20  # of one file or folder. Larger ones are known by their sizes and times


@dataclass
class Inputs:
    """What a search reads, each thing as a digest under its name."""

    values: dict[str, str]
    modules: dict[str, str]
    files: dict[str, str]
    modified: dict[str, float]  # when each of the files was last written

    @property
    def recipe(self) -> cache.Recipe:
        """The digests as a bundle stores them."""
        return {"values": self.values, "modules": self.modules, "files": self.files}

    def changed_since(self, recipe: cache.Recipe, finished: float) -> list[str]:
        """Name what differs from the recipe of a search that has ended at this time."""
        changed = [
            name
            for section, digests in self.recipe.items()
            for name, digest in digests.items()
            if recipe[section].get(name, digest) != digest
            # Its own trials may have written a file, such as a checkpoint.
            and (section != "files" or self.modified[name] > finished)
        ]
        return ["the function" if name == FUNCTION_NAME else f"`{name}`" for name in changed]


def of(code: Code, captured: Capture, workdir: str | None) -> Inputs:
    """Return the digests of the values that are sent, of the modules, and of the files named."""
    texts = {*captured.program.argv[1:], *map(str, captured.files.values())}
    for tree in (code.tree, *(module.tree for module in captured.local_modules.values())):
        constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
        texts.update(constant for constant in constants if isinstance(constant, str))
    inputs = Inputs(_digest_values(code, captured, texts), {}, {}, {})
    for name, module in captured.local_modules.items():
        inputs.modules[name] = cache.digest(ast.dump(module.tree))
    folder = Path.cwd() / (workdir or "")
    for text in sorted(texts):
        with contextlib.suppress(OSError, ValueError, RuntimeError):  # most texts name no file
            _add_files(inputs, text, (folder / Path(text).expanduser()).resolve(), folder)
    return inputs


def _digest_values(code: Code, captured: Capture, texts: set[str]) -> dict[str, str]:
    """Return a digest of each value that the trials start from, and add to `texts` its own."""
    usage = scope.analyse(code.tree)
    # What the code only may read before it assigns it is left over from the earlier search.
    ignored = {*captured.space, *(usage.assigns - usage.required.keys())}
    overrides = captured.program.overrides
    digests = {}
    for name, whole in (captured.values | overrides).items():
        if name in ignored or (isinstance(whole, str) and whole in captured.program.secrets):
            continue
        value = _without_fields(whole, name, {*captured.space, *overrides})
        try:
            digests[name] = value_digests.digest(value, code.namespace, texts)
        except Exception:  # only the pickler that sends it knows how, and its bytes may vary
            digests[name] = fingerprint(value, code.namespace) or ""
        if name in overrides or parameters.is_plain(value):  # as a clone would note it
            digests[name] = cache.digest(value)
    return digests


def _without_fields(value: Any, name: str, replaced: Collection[str]) -> Any:
    """Return a config's class and those of its fields that are not replaced. Other values stay."""
    if not any(each.startswith(f"{name}.") for each in replaced):
        return value
    return type(value), {
        key: _without_fields(item, f"{name}.{key}", replaced)
        for key, item in fields.own(value).items()
        if f"{name}.{key}" not in replaced and not str(key).startswith("__")
    }


def _add_files(inputs: Inputs, text: str, path: Path, workdir: Path) -> None:
    """Note the file or the folder that a text names."""
    if workdir.resolve().is_relative_to(path) or path == Path(tempfile.gettempdir()).resolve():
        return  # something there changes all the time
    files = [path] if path.is_file() else sorted(itertools.islice(_files_in(path), _MOST_FILES))
    statuses = {file: file.stat() for file in files}
    if not any(status.st_size for status in statuses.values()):
        return
    is_small = sum(status.st_size for status in statuses.values()) <= _MOST_BYTES_READ
    contents = [
        digest_of(file.read_bytes()) if is_small else (status.st_size, status.st_mtime_ns)
        for file, status in statuses.items()
    ]
    inputs.files[text] = cache.digest([[file.relative_to(path) for file in files], contents])
    # A move changes only `st_ctime`, and a deletion only the folder's.
    inputs.modified[text] = max(each.stat().st_ctime for each in {*files, path})


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder, without hidden ones and Python's caches."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_file, paths)
