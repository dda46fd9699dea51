"""Puts the bundle, the included files and the user's Secrets where the code expects them."""

from __future__ import annotations

import functools
import hashlib
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from ...errors import Error
from ..bundle import Bundle, Program
from ..launch import Launch
from ..storage import layout, object_store
from ..storage.sync import Storage

BLOBS = layout.LOCAL / "blobs"

_MAX_VARIABLE_LENGTH = 100_000


def unpack(small_blobs: Path | IO[bytes]) -> None:
    """Extract the blobs that came in the Secret."""
    with zipfile.ZipFile(small_blobs) as archive:
        archive.extractall(BLOBS)


def fetch_blobs(storage: Storage, digests: Iterable[str], folder: str = layout.Paths.BLOBS) -> None:
    """Get those of the blobs that did not fit in the Secret from a folder of the store."""
    BLOBS.mkdir(exist_ok=True)
    for digest in digests:
        target = BLOBS / digest
        if target.exists():
            continue
        path = folder + digest
        if storage.is_mounted:
            is_fetched = _link(storage.root / path, target)
        else:
            is_fetched = storage.retry(functools.partial(_download, storage, path, target))
        if not is_fetched:
            message = "A part of the code's data is missing or damaged where it was stored."
            raise Error("cannot-restore", message, "Start the run again.")


def _link(source: Path, target: Path) -> bool:
    """Link to a blob on the mounted claim, and return whether it is there."""
    try:
        target.symlink_to(source.resolve(strict=True))
    except FileNotFoundError:
        return False
    return True


def _download(storage: Storage, path: str, target: Path) -> bool:
    """Download a blob, and return whether it is there and has the digest that names it."""
    try:
        object_store.download(storage.object_store, path, target)
    except FileNotFoundError:
        return False
    digest = hashlib.sha256()
    with target.open("rb") as file:
        while chunk := file.read(object_store.CHUNK_BYTES):
            digest.update(chunk)
    if digest.hexdigest() != target.name:
        target.unlink()
    return target.exists()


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
