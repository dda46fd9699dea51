"""Puts the bundle, the included files and the user's Secrets where the code expects them."""

from __future__ import annotations

import os
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from ...errors import Error
from .. import frameworks
from ..bundle import Bundle, Program
from ..launch import Launch
from ..storage import layout, object_store
from ..storage.setup import Setup
from ..storage.sync import Storage
from ..values.blobs import Blobs

BLOBS = layout.LOCAL / "blobs"

_MAX_VARIABLE_LENGTH = 100_000


def unpack(small_blobs: Path | IO[bytes]) -> None:
    """Extract the blobs that came in the Secret."""
    with zipfile.ZipFile(small_blobs) as archive:
        archive.extractall(BLOBS)


def fetch_program(setup: Setup, storage: Storage) -> tuple[Bundle, Program]:
    fetch_blobs(storage, [setup.bundle])
    bundle = Bundle.read(BLOBS / setup.bundle)
    fetch_blobs(storage, [bundle.program])
    return bundle, bundle.load_program(Blobs(BLOBS))


def environment_of(program: Program) -> dict[str, str]:
    """Return the variables that the code runs with."""
    return {**frameworks.START_ENVIRONMENT, **user_secrets(), **os.environ, **program.env}


def fetch_blobs(storage: Storage, digests: Iterable[str], folder: str | None = None) -> None:
    """Get the blobs that did not fit in the Secret from the store, or from this folder of it.

    They are copied even from a claim, where they could be changed after they have been checked.
    """
    folders = [folder] if folder else [layout.Paths.BLOBS, storage.paths.inputs]
    for digest in digests:
        target = BLOBS / digest
        if not target.exists() and not any(storage.fetch(each, digest, target) for each in folders):
            message = "A part of the code's data is missing where it was stored."
            raise Error("cannot-restore", message, "Start the run again.")


def place_included_files(bundle: Bundle, folder: Path) -> None:
    """Copy what `--include` names into the folder."""
    for name in bundle.folders:
        object_store.inside(folder, name).mkdir(parents=True, exist_ok=True)
    for name, file in bundle.files.items():
        target = object_store.inside(folder, name)
        with object_store.replacing(target) as copy, (BLOBS / file["blob"]).open("rb") as source:
            shutil.copyfileobj(source, copy)
        if file["executable"]:
            target.chmod(0o755)


def place_sources(bundle: Bundle, program: Program, launch: Launch) -> None:
    """Write the local modules and the script as files, for the processes that the code spawns."""
    sources = {
        launch.moved(module["path"]): (BLOBS / module["blob"]).read_bytes()
        for module in bundle.local_modules.values()
    }
    if program.kind == "script":
        sources[launch.moved_script(program.filename)] = program.source.encode()
    for path, source in sources.items():
        if Path(path).is_relative_to(launch.moved_to):
            with object_store.replacing(Path(path)) as file:
                file.write(source)


def user_secrets() -> dict[str, str]:
    """Return the keys and values of each `--secret`, where they can be environment variables."""
    files = [path for path in sorted(layout.USER_SECRETS.glob("*/*")) if path.is_file()]
    values = {path.name: path.read_text(errors="replace") for path in files}
    return {
        name: text
        for name, text in values.items()
        if "\0" not in text and len(text) < _MAX_VARIABLE_LENGTH
    }
