"""Stops one step of a pipeline, with its condition and all its items."""

from __future__ import annotations

from ..config import names
from ..config.options import ARGO
from ..errors import Error
from ..pipelines import folders
from ..records.home import Home
from ..records.steps import Node
from ..runtime.events import Status
from .live import LiveRun

_STOP_SECONDS = 90


def find_without_run(home: Home, name: str) -> tuple[LiveRun, str] | None:
    """Return the pipeline and the key of a step that is named as `RUN-STEP`, but is no run itself.

    It has `--for-each`, or has not started.
    """
    for dashes in (1, 2):  # an item has its number too
        run = name.rsplit("-", dashes)[0]
        if names.RUN_NAME.fullmatch(run) and home.folder(run).record_file.exists():
            pipeline = LiveRun(home, home.folder(run))
            key = name.removeprefix(f"{run}-")
            node = pipeline.steps().nodes.get(key) if pipeline.record.is_pipeline else None
            if node and not node.has_run:
                return pipeline, key
    return None


def stop(pipeline: LiveRun, key: str) -> None:
    """End a step or one of its items, and wait until it has. The other steps go on."""
    node = pipeline.steps().nodes.get(key)
    if node and node.status.is_final:
        return
    if node is None or node.has_run:
        pipeline.step(key).stop()
    else:
        _check_can_stop(pipeline, node)
        folders.ask_to_stop(pipeline.folder, key)
    pipeline.follow_until(lambda: pipeline.steps().nodes[key].status.is_final, _STOP_SECONDS)


def _check_can_stop(pipeline: LiveRun, node: Node) -> None:
    """Raise if Argo has yet to start some of a step, as it would do so whatever we ask."""
    with pipeline.lock:
        state = pipeline.steps()
        is_waiting = any(each.status is Status.PENDING for each in state.items_of(node) or [node])
        is_ours_to_start = state.engine != ARGO and not pipeline.record.plan.foreign
    if is_waiting and not is_ours_to_start:
        message = (
            f"Argo cannot stop `{node.title}` alone, because a part of that step has not started "
            "yet."
        )
        raise Error("cannot-stop", message, f"Stop the whole pipeline, {pipeline.name}.")
