"""Reads the status of a Workflow and of its nodes, whoever wrote the Workflow."""

from __future__ import annotations

import base64
import json
import re
import zlib

from ....runtime.events import Failure, Status
from ..client.resources import Object
from ..monitoring.workload_state import parse_time

NO_CONTROLLER = "Nothing has picked up the Workflow: Argo's controller is not running."
IGNORED_SECONDS = 10.0  # the controller reacts to a new Workflow within a second

_STATUS_OF_PHASE = {
    "Running": Status.RUNNING,
    "Succeeded": Status.SUCCEEDED,
    "Failed": Status.FAILED,
    "Error": Status.FAILED,
    "Skipped": Status.SKIPPED,
    "Omitted": Status.SKIPPED,
}
# What Argo says of something that it has stopped. Version 4 names no strategy.
_STOPPED_MESSAGE = re.compile(r"with strategy|exit code 1(37|43)|context canceled")
_MOST_UNPACKED_BYTES = 64 << 20
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


def status_of(workflow: Object, node: Object | None = None) -> Status:
    """Return the status of a Workflow, or of one of its nodes."""
    state = workflow.get("status", {}) if node is None else node
    status = _STATUS_OF_PHASE.get(state.get("phase", ""), Status.PENDING)
    # Argo calls what it has stopped Failed.
    may_be_stopped = status is Status.FAILED and bool(workflow["spec"].get("shutdown"))
    if may_be_stopped and _STOPPED_MESSAGE.search(state.get("message", "")):
        return Status.STOPPED
    return status


def time_of(state: Object, field: str) -> float | None:
    """Return a time from a node or from a Workflow's status, or None if it is not set."""
    return parse_time(state[field]) if state.get(field) else None


def nodes_of(workflow: Object) -> dict[str, Object] | None:
    """Return the nodes by id, or None if they are in Argo's database or not packed with gzip."""
    status = workflow.get("status", {})
    if packed := status.get("compressedNodes"):
        return _unpack_nodes(packed)
    if status.get("offloadNodeStatusVersion"):
        return None
    return status.get("nodes") or {}


def parameters(node: Object, side: str) -> dict[str, str]:
    """Return the values of the parameters under a key such as "inputs" or "outputs"."""
    listed = node.get(side, {}).get("parameters") or ()
    return {parameter["name"]: str(parameter.get("value", "")) for parameter in listed}


def failure_of(state: Object, subject: str) -> Failure:
    """Return the failure in a node or in a Workflow's status. `subject` begins its message."""
    reason = " ".join(state.get("message", "").split())[:600] or "Argo gives no reason"
    if "workflowtaskresults" in reason:
        hint = "Its service account needs `create` and `patch` on workflowtaskresults."
        return Failure("missing-right", f"{subject} could not report to Argo: {reason}", hint)
    hint = "The logs show what it printed. `kubectl describe workflow` has the rest."
    return Failure("argo-failed", f"{subject} ended in Argo: {reason}", hint)


def _unpack_nodes(packed: str) -> dict[str, Object] | None:
    try:
        decompressor = zlib.decompressobj(_GZIP_FORMAT)
        text = decompressor.decompress(base64.b64decode(packed), _MOST_UNPACKED_BYTES)
        return dict(json.loads(text))
    except (ValueError, zlib.error):
        return None
