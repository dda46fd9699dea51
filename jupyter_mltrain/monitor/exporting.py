"""Writes a run, with its code and its inputs and without its credentials, to an archive."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ..errors import Error
from ..records import archive, pickled_secrets, redaction
from ..records.folder import RunFolder
from ..records.pickled_secrets import Literal
from ..runtime.bundle import Bundle
from ..runtime.masking import Masker, find_secrets
from ..runtime.values.blobs import digest_of
from .live import LiveRun

_USERS_FOLDERS = {"artifacts", "checkpoints", "displays", "logs"}
_PROGRAM = "the code or its options"
_SAMPLE_BYTES = 1 << 16


@dataclass
class Exported:
    """What an archive does not have as the run has it."""

    masked: list[str] = field(default_factory=list)  # where credentials were, in words
    left_out: list[str] = field(default_factory=list)  # paths outside the run's folder


def export(run: LiveRun, target: IO[bytes]) -> Exported:
    """Write the archive of a run that has ended."""
    if run.parent:
        message = f"{run.name} is a part of {run.parent.name}, and cannot be exported alone."
        hint = f"Export {run.parent.name}, or save one output with `mltrain get`."
        raise Error("cannot-export", message, hint)
    if not run.snapshot().status.is_final:
        hint = f"`mltrain wait {run.name}` waits for it, and `mltrain stop {run.name}` ends it."
        raise Error("cannot-export", f"{run.name} has not ended.", hint)
    archive.check_has_blobs(run.home, run.folder)
    with zipfile.ZipFile(target, "w") as zip_file:
        return _Export(run, zip_file).write()


class _Export:
    """The writing of one archive."""

    def __init__(self, run: LiveRun, zip_file: zipfile.ZipFile) -> None:
        self._run = run
        self._zip_file = zip_file
        self._result = Exported(masked=archive.masked_places(run.folder))
        self._index = archive.Index(archive.FORMAT, run.name, {})
        self._files = dict(self._sources())
        self._blobs = {path.name: path for name, path in self._files.items() if _is_blob(name)}
        self._programs = {Bundle.read(file).program for file in run.folder.bundle_files()}
        self._labels = dict.fromkeys(self._programs, _PROGRAM)  # of blobs, for people
        self._literals = {digest: _credentials_in(path) for digest, path in self._blobs.items()}
        found = [str(literal.value) for each in self._literals.values() for literal in each]
        found += [secret for item in os.environ.items() for secret in find_secrets(*item)]
        self._redactor = redaction.Redactor([*found, run.record.token])
        self._masker = Masker(found)
        self._new_digests: dict[str, str] = {}  # of the blobs that have been written, by the old

    def write(self) -> Exported:
        """Write the blobs first, as the files that name them need their new digests."""
        for name, path in self._files.items():
            if _is_record(name) and path.suffix == ".json":
                self._note_labels(path)
        for name, path in self._files.items():
            if _is_blob(name):
                self._write_blob(name.rpartition("/")[0], path)
        for name, path in self._files.items():
            if not _is_blob(name):
                self._write_file(name, path)
        masked = self._result.masked = list(dict.fromkeys(self._result.masked))
        if masked:
            self._add(f"{archive.RUN}/{archive.MASKED}", json.dumps(masked).encode())
        self._zip_file.writestr(archive.INDEX, json.dumps(vars(self._index)), zipfile.ZIP_DEFLATED)
        return self._result

    def _sources(self) -> Iterator[tuple[str, Path]]:
        """Yield each file of the run, after its name in the archive."""
        folder = self._run.folder
        for digest in sorted(folder.blob_digests() or ()):
            yield f"{archive.BLOBS}/{digest}", self._run.home.blobs.folder / digest
        for path in _files_of(folder):
            if path.is_file() and path.resolve().is_relative_to(folder.path.resolve()):
                yield f"{archive.RUN}/{path.relative_to(folder.path)}", path
            else:
                self._result.left_out.append(os.path.realpath(path))
        artifacts = self._run.representative_run().snapshot().artifacts
        self._result.left_out += [each.path for each in artifacts if each.is_elsewhere]

    def _note_labels(self, path: Path) -> None:
        """Note which variables and files the blobs in a bundle or in a list of outputs are."""
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            manifest = json.loads(path.read_bytes())
            for group in manifest["groups"]:
                label = ", ".join(f"`{name}`" for name in group["names"])
                self._labels |= dict.fromkeys([group["pickle"], *group["buffers"]], label)
            for name, file in (manifest["files"] | manifest["local_modules"]).items():
                self._labels[file["blob"]] = file.get("path", name)

    def _write_blob(self, folder: str, path: Path) -> None:
        old = path.name
        if new := self._new_digests.get(old):
            self._index.files[f"{folder}/{new}"] = new
            return
        original = path.read_bytes()
        data = redaction.without(original, self._literals[old])
        is_program = old in self._programs
        data = self._redactor.in_code(data) if is_program else self._redactor.in_file(data)
        if data != original:
            self._result.masked.append(self._labels.get(old, "the state of libraries"))
        new = digest_of(data)
        if f"{folder}/{new}" not in self._index.files:  # two may differ only in a credential
            self._add(f"{folder}/{new}", data, new)
        self._new_digests[old] = new

    def _write_file(self, name: str, path: Path) -> None:
        original = path.read_bytes()
        if not _is_record(name):
            data = self._redactor.in_file(original)
            if data != original:
                self._result.masked.append(name.removeprefix(f"{archive.RUN}/"))
            self._add(name, data)
            return
        data = original
        if path.name == "run.json":
            data = json.dumps(self._public(json.loads(data)) | {"token": "", "seal": ""}).encode()
        elif path.name.startswith("bundle") and self._result.masked:
            data = json.dumps(_with_salted_recipe(json.loads(data))).encode()
        text = archive.DIGEST.sub(self._new_digest, data.decode(errors="surrogateescape"))
        self._add(name, self._redactor.anywhere(text.encode(errors="surrogateescape")))

    def _new_digest(self, match: Any) -> str:
        return self._new_digests.get(match[0]) or str(match[0])

    def _public(self, value: Any, key: str = "") -> Any:
        """Return a record with its parameters masked by today's rules, which know more."""
        if key.endswith("parameters") and isinstance(value, dict):
            return {name: self._masker.named(name, item) for name, item in value.items()}
        if isinstance(value, dict):
            return {name: self._public(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._public(item) for item in value]
        return self._masker.data(value) if key == "description" else value

    def _add(self, name: str, data: bytes, digest: str = "") -> None:
        self._index.files[name] = digest or digest_of(data)
        method = zipfile.ZIP_DEFLATED if _is_compressible(data) else zipfile.ZIP_STORED
        self._zip_file.writestr(name, data, method, compresslevel=1)


def _files_of(folder: RunFolder) -> Iterator[Path]:
    """Yield the files and the links in the folder of a run, and of its trials and steps."""
    parts = folder.trial_folders() + folder.step_folders()
    for part in parts:
        yield from _files_of(part)
    folders_of_parts = {part.path.parent for part in parts}
    for entry in sorted(folder.path.iterdir()):
        is_skipped = entry.name == archive.MASKED or archive.LOCAL_FILES.fullmatch(entry.name)
        if is_skipped or entry in folders_of_parts:
            continue
        is_folder = entry.is_dir() and not entry.is_symlink()
        for path in sorted(entry.rglob("*")) if is_folder else [entry]:
            if path.is_symlink() or not path.is_dir():
                yield path


def _is_users(name: str) -> bool:
    """Tell whether the file of this name in the archive is one that the user's code has made."""
    return not _USERS_FOLDERS.isdisjoint(name.split("/"))


def _is_record(name: str) -> bool:
    """Tell whether a file is one of our records, whose structure has to stay as it is."""
    return name.endswith((".json", ".jsonl")) and not _is_users(name)


def _is_blob(name: str) -> bool:
    return bool(archive.DIGEST.fullmatch(name.rpartition("/")[2])) and not _is_users(name)


def _credentials_in(path: Path) -> list[Literal]:
    with path.open("rb") as file:
        if file.peek(1)[:1] != b"\x80":  # an array is not read just to find that it is no pickle
            return []
        return pickled_secrets.find(file.read())


def _with_salted_recipe(bundle: dict[str, Any]) -> dict[str, Any]:
    """Return a bundle whose digests of values cannot be used to guess a password."""
    salt = secrets.token_hex(16)
    for section in ("code", "values", "options", "files"):
        digests = bundle.get("recipe", {}).get(section, {})
        for name, digest in digests.items():
            digests[name] = hashlib.sha256(f"{salt}{digest}".encode()).hexdigest()[: len(digest)]
    return bundle


def _is_compressible(data: bytes) -> bool:
    """Tell from a sample whether compressing pays. For a model's weights it does not."""
    middle = len(data) // 2
    sample = data[max(middle - _SAMPLE_BYTES, 0) : middle + _SAMPLE_BYTES]
    return len(zlib.compress(sample, 1)) < 0.8 * len(sample)
