"""The folder that holds all runs, and the blobs that their bundles share."""

from __future__ import annotations

import contextlib
import hmac
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from ..config import names
from ..errors import Error, did_you_mean
from ..runtime import event_stream
from ..runtime.bundle import Bundle
from ..runtime.files import make_folder, write_atomically, write_json
from ..runtime.values.blobs import Blobs
from . import locks
from .folder import Record, RunFolder


class Home:
    def __init__(self, path: Path | None = None) -> None:
        chosen = os.environ.get("MLTRAIN_HOME") or platformdirs.user_data_path("mltrain")
        self.path = (path or Path(chosen)).expanduser().absolute()
        self.blobs = Blobs(self.path / "blobs")
        self._runs, self.schedules = self.path / "runs", self.path / "schedules"

    def folder(self, name: str) -> RunFolder:
        """Of a run, or of a trial or a step."""
        words = name.split("-") if names.PART_NAME.fullmatch(name) else []
        for length in range(2, len(words)):
            whole = "-".join(words[:length])
            if names.RUN_NAME.fullmatch(whole) and (
                part := RunFolder(self._runs / whole).part(name)
            ):
                return part
        return RunFolder(self._runs / name)

    def names(self) -> list[str]:
        entries = os.listdir(self._runs) if self._runs.is_dir() else ()  # noqa: PTH208 (quicker)
        return [name for name in entries if names.RUN_NAME.fullmatch(name)]

    def stamp(self, name: str) -> int:
        """Changes if the run's record does, which only damage or a repair makes it do."""
        try:
            return os.stat(f"{self._runs}/{name}/run.json").st_mtime_ns  # noqa: PTH116 (quicker)
        except OSError:
            return 0

    def folders(self) -> list[RunFolder]:
        return [RunFolder(self._runs / name) for name in self.names()]

    def find(self, name: str) -> RunFolder:
        """The run of that name, or else the latest run of the job of that name."""
        is_whole = names.RUN_NAME.fullmatch(name) or names.PART_NAME.fullmatch(name)
        if is_whole and self.folder(name).path.is_dir():
            return self.folder(name)
        folders, job = self.folders(), names.job_name(name)
        records = []
        for folder in folders:
            if folder.name.rpartition("-")[0] == job:
                with contextlib.suppress(Error):
                    records.append(folder.read_record())
        if records:
            latest = max(records, key=lambda record: (self.started_here(record), record.created))
            return self.folder(latest.name)
        known = {choice for f in folders for choice in (f.name, f.name.rpartition("-")[0])}
        hint = f"{did_you_mean(name, known)}`mltrain list` shows the runs in {self.path}."
        raise Error("no-such-run", f"There is no run called `{name}`.", hint)

    @contextlib.contextmanager
    def adding(self) -> Iterator[None]:
        """Keeps a run's blobs from being cleaned away before its folder names them."""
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
        usage = shutil.disk_usage(self.path)
        return usage.total > 0 and usage.free == 0  # some file systems report nothing at all

    def unused_name(self, job: str) -> str:
        while self.folder(name := names.new_run_name(job)).path.exists():
            pass
        return name

    @contextlib.contextmanager
    def add(
        self, record: Record, fill: Callable[[RunFolder], list[event_stream.Event]]
    ) -> Iterator[RunFolder]:
        """The folder appears whole or not at all. Until the block ends, it is being submitted.

        `fill` puts the rest in it, and returns its first events.
        """
        partial = Path(tempfile.mkdtemp(dir=make_folder(self._runs), prefix=".partial-"))
        try:
            draft = RunFolder(make_folder(partial / record.name))
            events = fill(draft)
            write_json(draft.record_file, vars(record))
            write_atomically(draft.events_file, b"".join(map(event_stream.json_line, events)))
            with locks.holding(draft.submit_lock):
                yield RunFolder(draft.path.rename(self._runs / record.name))
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def remove(self, folder: RunFolder) -> None:
        with contextlib.suppress(FileNotFoundError):
            doomed = folder.path.rename(
                make_folder(self._runs) / f".deleted-{folder.name}-{os.getpid()}"
            )
            shutil.rmtree(doomed, ignore_errors=True)

    def remove_unused_blobs(self) -> int:
        """Return the bytes freed."""
        if not self.blobs.folder.is_dir():
            return 0
        with locks.holding(self.path / "blobs.lock"):
            used: set[str] = set()
            folders = [*self.folders(), *map(RunFolder, self.schedules.glob("*/"))]
            for folder in [*folders, *(step for f in folders for step in f.step_folders())]:
                try:
                    for file in folder.path.glob("bundle*.json"):  # a pipeline has several
                        used |= Bundle.read(file).digests()
                except FileNotFoundError:
                    continue
                except (OSError, ValueError, TypeError, KeyError):
                    return 0  # it may need any of them
            unused = [path for path in self.blobs.folder.iterdir() if path.name not in used]
            freed = sum(path.stat().st_size for path in unused)
            for path in unused:
                path.unlink()
            for leftover in self._runs.glob(".*-*"):  # of a submit or a delete that was killed
                shutil.rmtree(leftover, ignore_errors=True)
            return freed

    def seal(self, name: str, token: str, *, adopted: bool = False) -> str:
        return self.sign(f"{name} {token}{' adopted' * adopted}")

    def started_here(self, record: Record) -> bool:
        return record.seal == self.seal(record.name, record.token)

    def adopted_here(self, record: Record) -> bool:
        return record.seal == self.seal(record.name, record.token, adopted=True)

    def identity(self) -> str:
        return self.sign("identity")[:16]

    def sign(self, text: str) -> str:
        return hmac.new(self._key(), text.encode(), "sha256").hexdigest()

    def _key(self) -> bytes:
        path = self.path / "key"
        if not path.exists():
            with locks.holding(make_folder(self.path) / "key.lock"):
                if not path.exists():
                    write_atomically(path, secrets.token_bytes(32))
        return path.read_bytes()
