"""Makes the folders of a search's trials and a pipeline's steps, and follows those child runs."""

from __future__ import annotations

import contextlib
import functools
import shutil
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from ..runtime.events import Event, Failure, Finding, Status
from ..runtime.files import make_folder, when_there_is_room
from .folder import Record, RunFolder
from .snapshot import Snapshot

POLL_SECONDS = 0.02  # while waiting for children to end


def create_folder(folder: RunFolder, record: Record) -> None:
    """Make the folder of a child run, with its record.

    Call it before the parent records the child, so that a folder that is there has never run.
    """
    # Only one level is made, so that a parent that has been deleted does not come back.
    when_there_is_room(functools.partial(folder.path.parent.mkdir, mode=0o700, exist_ok=True))
    shutil.rmtree(folder.path, ignore_errors=True)
    make_folder(folder.path)
    folder.write_record(record)


def lost(parent: RunFolder, why: str) -> Failure:
    """Return the failure of a child that could not be followed."""
    message = f"It could not be followed: {why}"
    return Failure("recorder-failed", message, f"See {parent.recorder_log}.")


class ChildRun(Protocol):
    """A trial or a step that is being recorded."""

    is_done: bool
    error: BaseException | None  # the one that ended the recording

    def news(self) -> contextlib.AbstractContextManager[Snapshot | None]:
        """Give its snapshot, held still, or None if that has not changed since the last call."""


class Follower:
    """The children that one search or pipeline is following, by key."""

    def __init__(
        self, folder_of: Callable[[str], RunFolder], record: Callable[[RunFolder], ChildRun]
    ) -> None:
        """`folder_of` finds a child by its key, and `record` starts to record one."""
        self._folder_of = folder_of
        self._record = record
        self.children: dict[str, ChildRun] = {}
        self.blocking_findings: dict[str, list[Finding]] = {}  # as the parent words them

    def follow(self, key: str) -> None:
        """Start to record a child, unless it is being followed."""
        if key not in self.children:
            self.children[key] = self._record(self._folder_of(key))

    def forget(self, key: str) -> None:
        """Drop a child whose end the parent has recorded."""
        self.children.pop(key, None)
        self.blocking_findings.pop(key, None)

    def unfinished(self) -> list[str]:
        """Return the keys of the children that are still being recorded."""
        return [key for key, child in self.children.items() if not child.is_done]

    def poll(
        self,
        relay: Callable[[str, ChildRun], Iterator[Event]],
        give_up: Callable[[str, BaseException], Iterator[Event]],
        *,
        outlives_recorder: bool,
    ) -> Iterator[Event]:
        """Yield what `relay` makes of each child, or `give_up` of one whose recording has failed.

        If the run outlives its recorder, such an error is raised, as the next one may do better.
        """
        for key, child in list(self.children.items()):
            error = child.error
            if error is None:
                yield from relay(key, child)
            elif outlives_recorder and getattr(error, "code", "") != "damaged-run":
                raise error
            else:
                yield from give_up(key, error)

    def ask_to_stop(self, key: str, ending: Status = Status.STOPPED) -> None:
        """Ask a child to end, whether or not it is being followed. The first request counts."""
        folder = self._folder_of(key)
        with contextlib.suppress(FileNotFoundError):  # it has been deleted
            if not folder.stop_file.exists():
                folder.ask_to_stop(ending)

    def wait(self) -> None:
        """Wait until the recording of every child is over."""
        while self.unfinished():
            time.sleep(POLL_SECONDS)
