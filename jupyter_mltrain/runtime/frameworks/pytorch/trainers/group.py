"""Exchanges values and files over the group that a library has joined. All workers take part."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch.distributed as dist

from ....job import Job

CHIEF = 0
_CHUNK_BYTES = 32 << 20


class Group:
    """The workers of a job. With one worker, nothing is exchanged."""

    def __init__(self, job: Job) -> None:
        self.rank = job.replica.rank or 0
        self.size = job.replica.world_size
        self._local_rank = job.local_rank

    @property
    def is_whole(self) -> bool:
        """Whether every worker of the job can be reached."""
        return self.size == 1 or (dist.is_initialized() and dist.get_world_size() == self.size)

    def broadcast(self, value: Any, source: int = CHIEF) -> Any:
        """Return the value of one worker."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, source)
        return values[0]

    def gather(self, value: Any) -> list[Any]:
        """Return the value of each worker, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def copy(self, path: Path, source: int, target: Path | None) -> None:
        """Copy one worker's file or folder to the `target` of each worker that gives one."""
        errors: list[OSError] = []  # the exchange must go on to its end
        chunks = _read(path, errors) if self.rank == source else iter(())
        while chunk := self.broadcast(next(chunks, None), source):
            name, offset, data = chunk
            if target and not errors:
                with _noting(errors):
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    with (target / name).open("ab" if offset else "wb") as file:
                        file.write(data)
        self.gather(None)  # a replica's other processes wait for the one that writes
        if errors:
            raise errors[0]

    def share(self, path: Path) -> None:
        """Give a file or a folder of the chief to the pods that lack it, or have an older one."""
        # This also waits for the chief to have written it.
        stamps = self.broadcast({each.relative_to(path): stamp(each) for each in _files(path)})
        lacks_it = self._local_rank == 0 and any(
            stamp(path / name) != chiefs for name, chiefs in stamps.items()
        )
        if not any(self.gather(lacks_it)):
            return
        # On a shared volume it may only seem to be missing, so it is never written in place.
        draft = path.with_name(f".partial-{self.rank}-{path.name}")
        self.copy(path, CHIEF, draft if lacks_it else None)
        if lacks_it:
            for name in stamps:
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(path / name)
            shutil.rmtree(draft, ignore_errors=True)
        self.gather(None)


def stamp(file: Path) -> tuple[int, int] | None:
    """Return what is equal for two workers only if they see the very same file."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _files(path: Path) -> list[Path]:
    return [each for each in (path, *sorted(path.rglob("*"))) if each.is_file()]


def _read(path: Path, errors: list[OSError]) -> Iterator[tuple[Path, int, bytes]]:
    """Yield the chunks of a file or of a folder's files, each with its name and its offset."""
    with _noting(errors):
        for each in _files(path):
            with each.open("rb") as file:
                for offset in range(0, each.stat().st_size or 1, _CHUNK_BYTES):
                    yield each.relative_to(path), offset, file.read(_CHUNK_BYTES)


@contextlib.contextmanager
def _noting(errors: list[OSError]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        errors.append(error)
