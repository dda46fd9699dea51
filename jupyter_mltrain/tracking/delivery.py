"""The background process that sends one entry of the outbox, and tries until that works."""

from __future__ import annotations

import multiprocessing
import sys
import time
from pathlib import Path

from ..errors import describe
from ..monitor.live import LiveRun
from ..records.home import Home
from ..runtime.events import Finding
from . import alerts, outbox
from .destinations import ALERT
from .outbox import Entry

_LONGEST_PAUSE_SECONDS = 300
_PATIENCE_SECONDS = 7 * 86400
_POLL_SECONDS = 0.25


def deliver(home_path: str, entry_path: str) -> None:
    """Send an entry and remove it. Give up after a week of failures, or when it is deleted."""
    home = Home(Path(home_path))
    path = Path(entry_path)
    entry = Entry.read(path)
    watched = home.folder(entry.run).path if entry.run else path
    pause = 1.0
    while watched.exists():
        # In a process of its own, so that MLflow takes no memory while its server is down.
        attempt = multiprocessing.get_context("fork").Process(target=_attempt, args=(home, entry))
        attempt.start()
        attempt.join()
        if attempt.exitcode == 0 or _is_too_late(watched):
            break
        retry_at = time.monotonic() + pause
        while time.monotonic() < retry_at and watched.exists():
            time.sleep(_POLL_SECONDS)
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
    path.unlink(missing_ok=True)


def _is_too_late(watched: Path) -> bool:
    last_change = watched / "events.jsonl" if watched.is_dir() else watched
    return not last_change.exists() or time.time() > last_change.stat().st_mtime + _PATIENCE_SECONDS


def _attempt(home: Home, entry: Entry) -> None:
    """Send the entry, or note with its run what went wrong and exit with 1."""
    destination = entry.destination
    if not entry.run:
        alerts.send(destination.url, entry.title, entry.text, is_bad_news=True)
        return
    run = LiveRun(home, home.folder(entry.run))
    key = destination.key(home)
    try:
        if destination.kind == ALERT:
            while not run.snapshot().status.is_final:
                time.sleep(_POLL_SECONDS)
            alerts.send_ending(destination.url, run)
        else:
            from . import mlflow_runs

            mlflow_runs.follow(run, destination, lambda: outbox.note_problem(run.folder, key, None))
    except Exception as error:
        reason = destination.masker().text(describe(error))
        outbox.note_problem(run.folder, key, _problem(entry, reason))
        sys.exit(1)
    outbox.note_problem(run.folder, key, None)


def _problem(entry: Entry, reason: str) -> Finding:
    if entry.destination.kind == ALERT:
        hint = "Check the URL of `--notify` and the network. It is tried again for a week."
        return Finding("not-notified", f"The alert has not been sent: {reason}", hint)
    hint = f"It is tried again for a week. `mltrain track {entry.run}` sends it at any time."
    return Finding("not-tracked", f"MLflow does not have all of this run yet: {reason}", hint)
