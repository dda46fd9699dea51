"""Gives stored bundles a name, a folder and a recorder."""

from __future__ import annotations

import dataclasses
import secrets
import time

from .. import recorder
from ..backends import registry
from ..monitor.live import LiveRun
from ..records import disk
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..runtime.bundle import Bundle
from ..runtime.events import Event, Finding, FindingAdded, RunEnded
from ..runtime.files import write_json
from ..tracking import destinations, outbox
from .resuming import Resumed

# A pipeline's bundles have the keys of its steps. A job or a search has one bundle, with this key.
ONLY_BUNDLE = ""


def start(
    home: Home,
    draft: Record,
    bundles: dict[str, Bundle],
    findings: list[Finding],
    resumed: Resumed | None = None,
) -> LiveRun:
    """Make the run's folder and hand the run to its back end. Call it within `home.adding()`."""
    record = with_new_name(home, draft)
    first_events = list(resumed.events()) if resumed else []
    first_events += [FindingAdded(finding) for finding in findings]

    def fill(folder: RunFolder) -> list[Event]:
        write_bundles(folder, bundles)
        first_events.extend(map(FindingAdded, disk.findings(home, folder)))
        if resumed:
            resumed.copy_trials(folder)
        if record.is_pipeline:
            from ..pipelines import opening

            first_events.extend(opening.first_events(home, folder, record))
        return first_events

    with home.add(record, fill) as folder:
        if first_events and isinstance(first_events[-1], RunEnded):  # no step has to run
            folder.mark_cleared()
        else:
            _submit(home, folder, record)
    outbox.send_waiting(home)
    outbox.add_run(home, record.name, destinations.of_record(home, record))
    return LiveRun(home, folder)


def _submit(home: Home, folder: RunFolder, record: Record) -> None:
    """Start the recorder, and then have the back end create what the run needs."""
    # The recorder is first, so that it can take back what has been created if this process dies.
    recorder.ensure_running(home, folder)
    try:
        registry.of_plan(record.plan).submit(home, folder, record)
    except BaseException:
        if folder.cleared_file.exists():
            home.remove(folder)
        raise
    folder.mark_submitted()


def with_new_name(home: Home, draft: Record) -> Record:
    """Return the record of a new run, with its own name, token, seal and time."""
    name = home.unused_name(draft.job)
    token = secrets.token_hex(16)
    seal = home.seal(name, token)
    return dataclasses.replace(draft, name=name, token=token, seal=seal, created=time.time())


def write_bundles(folder: RunFolder, bundles: dict[str, Bundle]) -> None:
    """Write each bundle to its file in the folder of a run or a schedule."""
    for key, bundle in bundles.items():
        path = folder.bundle_file if key == ONLY_BUNDLE else folder.step_bundle(key)
        write_json(path, bundle.to_json())


def read_bundles(folder: RunFolder, record: Record) -> dict[str, Bundle]:
    """Return the bundles that `write_bundles` has written."""
    if not record.steps:
        return {ONLY_BUNDLE: Bundle.read(folder.bundle_file)}
    keys = [key for step in record.steps for key, _ in step.works()]
    return {key: Bundle.read(folder.step_bundle(key)) for key in keys}
