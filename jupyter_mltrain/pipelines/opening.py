"""What can be settled while a pipeline is being submitted. If that is all, it needs no recorder."""

from __future__ import annotations

import shutil

from ..config.options import ARGO
from ..records.folder import EventReader, Record, RunFolder
from ..records.home import Home
from ..records.snapshot import Status
from ..records.steps import PipelineSnapshot
from ..runtime import event_stream
from ..runtime.files import write_json
from .scheduler import Scheduler


def first_events(home: Home, folder: RunFolder, record: Record) -> list[event_stream.Event]:
    """Reuses and skips what it can. `folder` is not in its place yet, but has the bundles."""
    state = EventReader(folder, record).snapshot
    assert isinstance(state, PipelineSnapshot)
    progress, events = Scheduler(home, folder, record, state), []
    for event in progress.settle():
        state.apply(event)
        events.append(event)
    if last := list(progress.outcome()):
        return [*events, *last[:-1], event_stream.event("ended", status=Status.SUCCEEDED)]
    if record.plan["engine"] != ARGO:
        return events
    # Argo takes a step whole, with its gate and all its items.
    left = {step.key for step in state.steps if not step.status.is_final}
    for node in (node for node in state.nodes.values() if node.parent in left):
        shutil.rmtree(folder.step(node.key).path, ignore_errors=True)
    for step in (step for step in record.steps if step.key in left):
        for key, _ in step.works():
            bundle = progress.input_resolver.bundle(step, key)
            progress.input_resolver.share_blobs(bundle, step)
            write_json(folder.sent_bundle(key), vars(bundle))
    return [event for event in events if event["key"].partition("-")[0] not in left]
