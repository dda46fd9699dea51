"""The archive in which a run is handed over, and how one is imported.

It is a zip file. `run/` is the run's folder, and `blobs/` has what its bundles name. The index
lists every file with its SHA-256. A blob that the run has in several places is stored once.

Anyone may have written an archive, so all of it is checked before the home folder gets any of it.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import lzma
import re
import shutil
import stat
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from ..config import names
from ..errors import Error, describe
from ..runtime import serialization
from ..runtime.files import link_or_copy, make_folder
from . import disk
from .folder import EventReader, RunFolder
from .home import Home

INDEX = "mltrain-archive.json"
RUN = "run"
BLOBS = "blobs"
FORMAT = 1
DIGEST = re.compile(r"[0-9a-f]{64}")
# In the folder of an imported run: a list of where credentials were taken out, in words.
MASKED = "masked.json"
# These mean something only to the home folder that wrote them.
LOCAL_FILES = re.compile(r"engine|stop|unsent|summary\.json|snapshot\.cache|.*\.lock|recorder\.log")

_CHUNK_BYTES = 1 << 20
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, RuntimeError),
    *(ValueError, TypeError, KeyError, AttributeError),
    *(FileExistsError, NotADirectoryError, IsADirectoryError),  # two of its paths collide
)


@dataclass
class Index:
    """What an archive says of itself."""

    format: int
    run: str
    files: dict[str, str]  # the SHA-256 of each, by its path in the archive


def is_archive(path: Path) -> bool:
    """Tell whether a file is an archive of ours."""
    try:
        with zipfile.ZipFile(path) as archive:
            return INDEX in archive.namelist()
    except _DAMAGE:
        return False


def masked_places(folder: RunFolder) -> list[str]:
    """Return where credentials were taken out of an imported run, or of the one that it is in."""
    if folder.parent:
        return masked_places(folder.parent)
    try:
        return [str(place) for place in json.loads((folder.path / MASKED).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def check_has_blobs(home: Home, folder: RunFolder) -> None:
    """Raise if the code and the inputs that a run's bundles name are not in the home folder."""
    digests = folder.blob_digests()
    if digests is None or not all(map(DIGEST.fullmatch, digests)):
        raise folder.damaged("its list of inputs cannot be read")
    if not all((home.blobs.folder / digest).is_file() for digest in digests):
        message = (
            f"The code and the inputs of {folder.name} are not here. A copy of a run's folder "
            "lacks them, as they stay in the home folder that started it."
        )
        hint = "Run `mltrain export` there. Here, delete the copy and run `mltrain import`."
        raise Error("inputs-missing", message, hint)


def unpack(home: Home, path: Path) -> RunFolder:
    """Add the run in an archive to the home folder, whole or not at all."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                index = _read_index(archive, path)
                with home.adding(), home.staging() as staging:
                    _check_room(home, archive, index)
                    _extract(archive, index, staging)
                    folder = RunFolder((staging / RUN).rename(staging / index.run))
                    _check_run(folder, staging / BLOBS)
                    return _move_in(home, folder, staging / BLOBS)
        except Error as error:
            if error.code != "damaged-run":
                raise
            raise _refusal(path, error.message.partition(" is damaged: ")[2]) from None
        except (*_DAMAGE, OSError) as error:
            reason = str(error) if type(error) is ValueError else describe(error)
            raise _refusal(path, reason) from None


def _refusal(path: Path, reason: str) -> Error:
    message = f"{path} is not a valid archive of a run: {reason.rstrip('.')}."
    return Error("bad-archive", message, "Nothing was imported. Ask for a new `mltrain export`.")


def _read_index(archive: zipfile.ZipFile, path: Path) -> Index:
    """Return the index, once the names in it and in the archive are known to be harmless."""
    for member in archive.infolist():
        if member.filename != INDEX and not member.is_dir():
            _check_path(member.filename)
        if stat.S_ISLNK(member.external_attr >> 16):
            raise ValueError(
                f"{member.filename!r:.100} is a link, which may lead out of its folder"
            )
    if INDEX not in archive.namelist():
        raise ValueError(f"it has no {INDEX}")
    stored = json.loads(_read(archive, INDEX))
    if stored["format"] > FORMAT:
        message = f"{path} was written by a newer version, in format {stored['format']}."
        raise Error("newer-format", message, "Upgrade jupyter-mltrain to import it.")
    index = serialization.from_json(Index, stored)
    if not names.RUN_NAME.fullmatch(index.run):
        raise ValueError(f"{index.run!r:.100} is not the name of a run")
    for name, digest in index.files.items():
        _check_path(name)
        # Other runs trust a blob to be what its name says.
        if name.startswith(f"{BLOBS}/") and name != f"{BLOBS}/{digest}":
            raise ValueError(f"{name!r:.100} is not named after its content")
    if f"{RUN}/run.json" not in index.files:
        raise ValueError("it has no run.json")
    return index


def _check_path(name: str) -> None:
    first, *rest = name.split("/")
    if first not in (RUN, BLOBS) or not rest or {"", ".", ".."} & set(rest):
        raise ValueError(f"{name!r:.100} leads out of its folder")


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(1 << 28)  # an index that is longer is then found damaged


def _check_room(home: Home, archive: zipfile.ZipFile, index: Index) -> None:
    if home.folder(index.run).path.exists():
        hint = f"`mltrain show {index.run}` shows it. To replace it, delete it first."
        raise Error("run-exists", f"This home folder has a run called {index.run} already.", hint)
    needed = sum(member.file_size for member in archive.infolist())
    usage = shutil.disk_usage(home.path)
    if usage.total and needed > usage.free:
        message = (
            f"{index.run} needs {disk.size_text(needed)}, and the disk of {home.path} has "
            f"{disk.size_text(usage.free)} free."
        )
        raise Error("cannot-store", message, disk.HOW_TO_FREE)


def _extract(archive: zipfile.ZipFile, index: Index, staging: Path) -> None:
    """Write the files of the index under `staging`, and check the content of each."""
    members = {member.filename for member in archive.infolist() if not member.is_dir()}
    if unlisted := members - index.files.keys() - {INDEX}:
        raise ValueError(f"its index does not list {min(unlisted)!r:.100}")
    by_digest: dict[str, Path] = {}
    for name in sorted(index.files, key=lambda name: name not in members):
        digest = index.files[name]
        target = staging / name
        make_folder(target.parent)
        if name in members:
            if _copy_out(archive, name, target) != digest:
                raise ValueError(f"{name!r:.100} has been changed")
            by_digest[digest] = target
        elif target.name == digest and digest in by_digest:
            link_or_copy(by_digest[digest], target)
        else:
            raise ValueError(f"{name!r:.100} is missing")


def _copy_out(archive: zipfile.ZipFile, name: str, target: Path) -> str:
    """Write a member to a private file, and return its SHA-256."""
    digest = hashlib.sha256()
    target.touch(0o600, exist_ok=False)
    with archive.open(name) as member, target.open("wb") as file:
        while chunk := member.read(_CHUNK_BYTES):
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def _check_run(folder: RunFolder, blobs: Path) -> None:
    """Raise unless a run and its parts open, and have all that they name. Drop their seals."""
    record = folder.read_record()
    # Whoever has seen one of our seals could otherwise send back a run that we would trust.
    if record.seal:
        folder.write_record(dataclasses.replace(record, seal=""))
    for path in list(folder.path.iterdir()):
        if LOCAL_FILES.fullmatch(path.name):
            raise ValueError(f"{path.name!r:.100} is never exported")
    snapshot = EventReader(folder, record).refresh()
    if not folder.parent and not snapshot.status.is_final:
        raise ValueError("its run has not ended")
    for artifact in snapshot.artifacts:
        if not artifact.is_elsewhere:
            folder.inside(artifact.path)
    digests = folder.blob_digests()
    if digests is None:
        raise ValueError("a bundle cannot be read")
    for digest in digests:
        if not (DIGEST.fullmatch(digest) and (blobs / digest).is_file()):
            raise ValueError(f"it lacks the blob {digest!r:.100}")
    for part in folder.step_folders() + folder.trial_folders():
        _check_run(part, blobs)


def _move_in(home: Home, folder: RunFolder, blobs: Path) -> RunFolder:
    for path in blobs.glob("*"):
        link_or_copy(path, make_folder(home.blobs.folder) / path.name)
    return RunFolder(folder.path.rename(home.runs / folder.name))
