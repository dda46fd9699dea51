"""What a Workflow's status says, whoever wrote it."""

from __future__ import annotations

import base64
import json
import re
import zlib

from ....runtime.events import Failure, Status
from ..client.resources import Object
from ..monitoring.workload_state import moment

_PHASES = {
    "Running": Status.RUNNING,
    "Succeeded": Status.SUCCEEDED,
    **dict.fromkeys(("Failed", "Error"), Status.FAILED),
    **dict.fromkeys(("Skipped", "Omitted"), Status.SKIPPED),
}
_CUT_SHORT = re.compile(
    r"with strategy|exit code 1(37|43)|context canceled"
)  # v4 names no strategy
_LARGEST_NODES = 64 << 20


def status_of(workflow: Object, part: Object | None = None) -> Status:
    """Of the whole, or of one of its nodes. Argo calls what it has stopped Failed."""
    own = workflow.get("status", {}) if part is None else part
    status = _PHASES.get(own.get("phase", ""), Status.PENDING)
    is_stopped = workflow["spec"].get("shutdown") and _CUT_SHORT.search(own.get("message", ""))
    return Status.STOPPED if is_stopped and status is Status.FAILED else status


def time_of(part: Object, field: str) -> float | None:
    return moment(part[field]) if part.get(field) else None


def nodes_of(workflow: Object) -> dict[str, Object] | None:
    """None if they are in Argo's database, or packed in a way other than gzip."""
    status = workflow.get("status", {})
    if packed := status.get("compressedNodes"):
        try:
            unpacker = zlib.decompressobj(16 + zlib.MAX_WBITS)
            return dict(json.loads(unpacker.decompress(base64.b64decode(packed), _LARGEST_NODES)))
        except (ValueError, zlib.error):
            return None
    return None if status.get("offloadNodeStatusVersion") else status.get("nodes") or {}


def parameters(node: Object, side: str) -> dict[str, str]:
    """`side` is "inputs" or "outputs"."""
    listed = node.get(side, {}).get("parameters") or ()
    return {each["name"]: str(each.get("value", "")) for each in listed}


def failure_of(part: Object, subject: str) -> Failure:
    text = " ".join(part.get("message", "").split())[:600] or "Argo gives no reason"
    if "workflowtaskresults" in text:
        hint = "Its service account needs `create` and `patch` on workflowtaskresults."
        return Failure("missing-right", f"{subject} could not report to Argo: {text}", hint)
    hint = "The logs show what it printed. `kubectl describe workflow` has the rest."
    return Failure("argo-failed", f"{subject} ended in Argo: {text}", hint)
