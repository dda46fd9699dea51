"""Gives stored bundles a name, a folder and a recorder."""

from __future__ import annotations

import dataclasses
import secrets
import time

from .. import recorder
from ..backends import registry
from ..monitor.live import LiveRun
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..runtime.bundle import Bundle
from ..runtime.events import Event, Finding, FindingAdded, RunEnded
from ..runtime.files import write_json
from .resuming import Resumed


def start(
    home: Home,
    draft: Record,
    bundles: dict[str, Bundle],
    findings: list[Finding],
    resumed: Resumed | None = None,
) -> LiveRun:
    """Call it within `home.adding()`. A job's bundle has the key "", and a step's its own."""
    record, events = (
        named(home, draft),
        [*(resumed.events() if resumed else ()), *map(FindingAdded, findings)],
    )

    def fill(folder: RunFolder) -> list[Event]:
        write_bundles(folder, bundles)
        if resumed:
            resumed.copy_trials(folder)
        if record.is_pipeline:
            from ..pipelines.opening import first_events

            events.extend(first_events(home, folder, record))
        return events

    with home.add(record, fill) as folder:
        if events and isinstance(events[-1], RunEnded):
            folder.mark_cleared()
            return LiveRun(home, folder)
        # First, so that it can take back what has been created if this process dies.
        recorder.ensure_running(home, folder)
        try:
            registry.of_plan(record.plan).submit(home, folder, record)
        except BaseException:
            if folder.cleared_file.exists():
                home.remove(folder)
            raise
        folder.mark_submitted()
    return LiveRun(home, folder)


def named(home: Home, draft: Record) -> Record:
    name, token = home.unused_name(draft.job), secrets.token_hex(16)
    seal = home.seal(name, token)
    return dataclasses.replace(draft, name=name, token=token, seal=seal, created=time.time())


def write_bundles(folder: RunFolder, bundles: dict[str, Bundle]) -> None:
    for key, bundle in bundles.items():
        write_json(folder.step_bundle(key) if key else folder.bundle_file, vars(bundle))


def read_bundles(folder: RunFolder, record: Record) -> dict[str, Bundle]:
    keys = [key for step in record.steps for key, _ in step.works()]
    paths = {key: folder.step_bundle(key) for key in keys} or {"": folder.bundle_file}
    return {key: Bundle.read(path) for key, path in paths.items()}
