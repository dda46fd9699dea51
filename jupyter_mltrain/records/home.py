"""The folder that holds all runs, and the blobs that their bundles share."""

from __future__ import annotations

import contextlib
import hmac
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import platformdirs

from ..config import names
from ..errors import Error, did_you_mean
from ..runtime.events import Event, json_line
from ..runtime.files import make_folder, write_atomically
from ..runtime.values.blobs import Blobs
from . import locks
from .folder import Record, RunFolder


class Home:
    """One user's runs and schedules, with the key that proves which were started here."""

    def __init__(self, path: Path | None = None) -> None:
        default = os.environ.get("MLTRAIN_HOME") or platformdirs.user_data_path("mltrain")
        self.path = (path or Path(default)).expanduser().absolute()
        self.blobs = Blobs(self.path / "blobs")
        self.schedules = self.path / "schedules"
        self.runs = self.path / "runs"

    def folder(self, name: str) -> RunFolder:
        """Return the folder of a run, a trial or a step. It need not exist."""
        return self._part(name) or RunFolder(self.runs / name)

    def _part(self, name: str) -> RunFolder | None:
        """Return the trial or the step of that name, which begins with the name of its run."""
        if not names.PART_NAME.fullmatch(name):
            return None
        words = name.split("-")
        for length in range(2, len(words)):
            run_name = "-".join(words[:length])
            if names.RUN_NAME.fullmatch(run_name):
                part = RunFolder(self.runs / run_name).part(name)
                if part:
                    return part
        return None

    def names(self) -> list[str]:
        """Return the names of all runs, in no order."""
        entries = os.listdir(self.runs) if self.runs.is_dir() else ()  # noqa: PTH208 (quicker)
        return [name for name in entries if names.RUN_NAME.fullmatch(name)]

    def stamp(self, name: str) -> int:
        """Return a number that changes with the run's record, as only damage or a repair does."""
        try:
            return os.stat(f"{self.runs}/{name}/run.json").st_mtime_ns  # noqa: PTH116 (quicker)
        except OSError:
            return 0

    def folders(self) -> list[RunFolder]:
        return [RunFolder(self.runs / name) for name in self.names()]

    def find(self, name: str) -> RunFolder:
        """Return the run of that name, or else the latest run of the job of that name."""
        is_full_name = names.RUN_NAME.fullmatch(name) or names.PART_NAME.fullmatch(name)
        if is_full_name and self.folder(name).path.is_dir():
            return self.folder(name)
        folders = self.folders()
        job = names.job_name(name)
        records = []
        for folder in folders:
            if _job_of(folder) == job:
                with contextlib.suppress(Error):
                    records.append(folder.read_record())
        if records:
            latest = max(records, key=lambda record: (self.started_here(record), record.created))
            return self.folder(latest.name)
        known = {folder.name for folder in folders} | {_job_of(folder) for folder in folders}
        hint = f"{did_you_mean(name, known)}`mltrain list` shows the runs in {self.path}."
        raise Error("no-such-run", f"There is no run called `{name}`.", hint)

    @contextlib.contextmanager
    def adding(self) -> Iterator[None]:
        """Keep a run's blobs from being cleaned away before its folder names them."""
        try:
            with locks.holding(make_folder(self.path) / "blobs.lock", shared=True):
                yield
        except OSError as error:
            raise Error(
                "cannot-store",
                f"The run cannot be stored in {self.path}: {error.strerror}.",
                "Free some space with `mltrain clean`, or point MLTRAIN_HOME at another folder.",
            ) from error

    def is_full(self) -> bool:
        """Tell whether its disk has no room left."""
        usage = shutil.disk_usage(self.path)
        return usage.total > 0 and usage.free == 0  # some file systems report nothing at all

    def unused_name(self, job: str) -> str:
        """Return a name for a new run of the job."""
        while True:
            name = names.new_run_name(job)
            if not self.folder(name).path.exists():
                return name

    @contextlib.contextmanager
    def add(self, record: Record, fill: Callable[[RunFolder], list[Event]]) -> Iterator[RunFolder]:
        """Make a run's folder, whole or not at all. Until the block ends, it is being submitted.

        `fill` puts the other files in it, and returns its first events.
        """
        with self.staging() as partial:
            draft = RunFolder(make_folder(partial / record.name))
            first_events = fill(draft)
            draft.write_record(record)
            write_atomically(draft.events_file, b"".join(map(json_line, first_events)))
            with locks.holding(draft.submit_lock):
                yield RunFolder(draft.path.rename(self.runs / record.name))

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        """Give a hidden folder in which to put a run together. Call it within `adding()`."""
        partial = Path(tempfile.mkdtemp(dir=make_folder(self.runs), prefix=".partial-"))
        try:
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def remove(self, folder: RunFolder) -> None:
        """Delete a run's folder. It is renamed first, so that nobody sees half of it."""
        with contextlib.suppress(FileNotFoundError):
            hidden = make_folder(self.runs) / f".deleted-{folder.name}-{os.getpid()}"
            folder.path.rename(hidden)
            shutil.rmtree(hidden, ignore_errors=True)

    @contextlib.contextmanager
    def cleaning(self) -> Iterator[None]:
        """Wait for the runs that are being added, and keep others waiting until the block ends."""
        with locks.holding(make_folder(self.path) / "blobs.lock"):
            yield

    def remove_unused_blobs(self) -> None:
        """Delete the blobs that no bundle names."""
        if self.blobs.folder.is_dir():
            with self.cleaning():
                self.remove_unused_files()

    def remove_unused_files(self) -> None:
        """Delete what `unused_files` returns. Call it within `cleaning()`."""
        for path in self.unused_files():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def unused_files(self, without: Iterable[RunFolder] = ()) -> list[Path]:
        """Return what no run or schedule needs, or would need `without` these runs."""
        leftovers = list(self.runs.glob(".*-*"))  # of a submit or a delete that was killed
        gone = {folder.name for folder in without}
        runs = [folder for folder in self.folders() if folder.name not in gone]
        used: set[str] = set()
        for folder in runs + [RunFolder(path) for path in self.schedules.glob("*/")]:
            digests = folder.blob_digests()
            if digests is None:  # a damaged bundle may need any blob
                return leftovers
            used |= digests
        return leftovers + [path for path in self.blobs.folder.glob("*") if path.name not in used]

    def seal(self, name: str, token: str, *, adopted: bool = False) -> str:
        """Return the proof that this home folder has started a run, or has adopted it."""
        return self.sign(f"{name} {token} adopted" if adopted else f"{name} {token}")

    def started_here(self, record: Record) -> bool:
        return record.seal == self.seal(record.name, record.token)

    def adopted_here(self, record: Record) -> bool:
        return record.seal == self.seal(record.name, record.token, adopted=True)

    def identity(self) -> str:
        """Return a short text that tells this home folder from others, and is safe to show."""
        return self.sign("identity")[:16]

    def sign(self, text: str) -> str:
        """Return a signature of the text that only this home folder can make."""
        return hmac.new(self._key(), text.encode(), "sha256").hexdigest()

    def _key(self) -> bytes:
        path = self.path / "key"
        if not path.exists():
            with locks.holding(make_folder(self.path) / "key.lock"):
                if not path.exists():
                    write_atomically(path, secrets.token_bytes(32))
        return path.read_bytes()


def _job_of(folder: RunFolder) -> str:
    return folder.name.rpartition("-")[0]
