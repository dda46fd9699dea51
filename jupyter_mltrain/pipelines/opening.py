"""Settles what it can while a pipeline is being submitted. If that is all, no recorder runs."""

from __future__ import annotations

import shutil

from ..config.options import ARGO
from ..records.folder import EventReader, Record, RunFolder
from ..records.home import Home
from ..records.steps import PipelineSnapshot
from ..runtime.events import Event, NodeChanged, RunEnded, Status
from ..runtime.files import write_json
from .inputs import InputResolver
from .scheduler import Scheduler


def first_events(home: Home, folder: RunFolder, record: Record) -> list[Event]:
    """Reuse and skip the steps that need not run, and return the events that say so.

    `folder` is not in its place yet, but has the bundles.
    """
    state = EventReader(folder, record).snapshot
    assert isinstance(state, PipelineSnapshot)
    scheduler = Scheduler(home, folder, record, state)
    changes = []
    for event in scheduler.advance():
        state.apply(event)
        changes.append(event)
    if last_events := list(scheduler.last_events()):
        findings = last_events[:-1]  # the outcome is for a recorder, and none will run
        return [*changes, *findings, RunEnded(Status.SUCCEEDED)]
    if record.plan.engine != ARGO:
        return changes
    # Argo takes a step whole, with its condition and all its items.
    for_argo = {step.key for step in state.steps if not step.status.is_final}
    for node in state.nodes.values():
        if node.parent in for_argo:
            shutil.rmtree(folder.step(node.key).path, ignore_errors=True)
    _write_sent_bundles(folder, record, scheduler.input_resolver, for_argo)
    return [event for event in changes if _step_key(event) not in for_argo]


def _write_sent_bundles(
    folder: RunFolder, record: Record, input_resolver: InputResolver, step_keys: set[str]
) -> None:
    """Write the bundles of these steps, with their inputs from the steps that are reused."""
    for step in record.steps:
        if step.key not in step_keys:
            continue
        for key, _ in step.works():
            bundle = input_resolver.bundle(step, key)
            input_resolver.share_blobs(bundle, step)
            write_json(folder.sent_bundle(key), bundle.to_json())


def _step_key(event: Event) -> str:
    """Return the key of the step that an event is about, or whose condition or item it is about."""
    assert isinstance(event, NodeChanged)
    return event.key.partition("-")[0]
