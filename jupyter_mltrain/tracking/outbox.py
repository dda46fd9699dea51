"""What has yet to be sent. Each entry is a file, and a background process sends it.

So a server that is down holds up no run, and what was unsent at a restart is sent afterwards.
"""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import fcntl
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

from ..backends import background
from ..errors import Error
from ..monitor.live import LiveRun
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..runtime.events import Finding
from ..runtime.files import make_folder, write_json
from . import destinations
from .destinations import ALERT, Destination

_FOLDER = "outbox"
_PROBLEMS = "unsent"  # a folder of the run's
_EXIT_SECONDS = 4  # papermill kills a kernel that takes five to end


@dataclass(frozen=True)
class Entry:
    """A run to report to a destination, or else the text of an alert."""

    destination: Destination
    run: str = ""
    title: str = ""
    text: str = ""

    @staticmethod
    def read(path: Path) -> Entry:
        data = json.loads(path.read_bytes())
        return Entry(**data | {"destination": Destination(**data["destination"])})


def add_run(home: Home, run: str, to: dict[str, Destination]) -> None:
    """Report a run to these destinations, which are given by name."""
    for name, destination in to.items():
        path = _add(home, f"{run}.{name}", Entry(destination, run))
        atexit.register(_wait_until_sent, home, run, path)


def add_alert(home: Home, record: Record, title: str, text: str) -> None:
    """Send a text to whoever is alerted of this record's runs."""
    for name, destination in destinations.of_record(home, record).items():
        if destination.kind == ALERT:
            _add(home, f"{time.time_ns()}.{name}", Entry(destination, "", title, text))


def send_waiting(home: Home) -> None:
    """Start a process for each entry that has lost its own, as at a restart of the machine."""
    for path in (home.path / _FOLDER).glob("[!.]*"):
        _start_sender(home, path)


def problems(folder: RunFolder) -> list[Finding]:
    """Return why a run's destinations have not been told all, if any has not."""
    found = []
    for path in sorted((folder.path / _PROBLEMS).glob("[!.]*")):
        with contextlib.suppress(OSError, ValueError, TypeError):
            found.append(Finding(**json.loads(path.read_bytes())))
    return found


def note_problem(folder: RunFolder, key: str, problem: Finding | None) -> None:
    """Keep a finding about one destination with the run, or with None take it back."""
    path = folder.path / _PROBLEMS / key
    if problem is None:
        path.unlink(missing_ok=True)
        return
    with contextlib.suppress(FileNotFoundError):  # the run has been deleted
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_json(path, vars(problem))


def _add(home: Home, name: str, entry: Entry) -> Path:
    path = make_folder(home.path / _FOLDER) / name
    if not path.exists():
        write_json(path, dataclasses.asdict(entry))
    _start_sender(home, path)
    return path


def _start_sender(home: Home, path: Path) -> None:
    """Hand the entry's lock to a new process, unless one has it or the entry has been sent."""
    with contextlib.suppress(FileNotFoundError, BlockingIOError), path.open("rb+") as entry:
        fcntl.flock(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(entry.fileno()).st_nlink:
            background.start(
                f"{__package__}.delivery",
                "deliver",
                [home.path, path],
                output=background.NOWHERE,
                pass_fds=[entry.fileno()],
            )


def _wait_until_sent(home: Home, run: str, path: Path) -> None:
    """Give the report of a run that has ended some time, as a container may end with us."""
    with contextlib.suppress(Error, OSError):
        finished = LiveRun(home, home.folder(run)).snapshot().finished or 0
        while path.exists() and time.time() < finished + _EXIT_SECONDS:
            time.sleep(0.05)
