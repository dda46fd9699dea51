"""Why a replica failed, as plain data that travels in events."""

from __future__ import annotations

import signal
import traceback
from typing import Any

from ..errors import Error, describe

Failure = dict[str, Any]

_LONGEST_TRACEBACK = 20_000
_SEE_LOGS = "`mltrain logs {run}` shows what it printed."
_PEER_ERRORS = ("UnavailableError", "AbortedError", "CancelledError", "InternalError")


def failure(code: str, message: str, hint: str, replica: str = "", **more: Any) -> Failure:
    return {"code": code, "message": message, "hint": hint, "replica": replica, **more}


def lost(run: str, replica: str, wait_status: int | None = None) -> Failure:
    """`wait_status` is an exit status, or the negated number of the signal that ended it."""
    how = "disappeared"
    if wait_status is not None and wait_status >= 0:
        how = f"exited with status {wait_status} before its code had finished"
    elif wait_status is not None:
        how = f"was killed by signal {-wait_status} ({signal.strsignal(-wait_status)})"
    hint = f"{_SEE_LOGS.format(run=run)} `--retries 2` restarts a job that loses a replica."
    if wait_status == -signal.SIGKILL:
        hint = f"The system does this when memory runs out. {hint}"
    return failure("replica-lost", f"{replica} {how}.", hint, replica)


def out_of_memory(replica: str, limit: int) -> Failure:
    message = f"{replica} used more than its {limit / 2**20:,.0f} MiB of memory."
    return failure("out-of-memory", message, "Raise `--memory`, or use smaller batches.", replica)


def timed_out() -> Failure:
    hint = "Raise `--timeout`, or train for fewer epochs."
    return failure("timeout", "The job reached its time limit.", hint, final=True)


def from_exception(error: BaseException, run: str, replica: str, labels: dict[str, str]) -> Failure:
    trace = _format(error, labels)
    if isinstance(error, Error):  # our own refusals would only be repeated by a retry
        message = f"{replica}: {error.message}"
        trace = trace.partition("\njupyter_mltrain.errors.")[0]
        return failure(error.code, message, error.hint, replica, traceback=trace, final=True)
    code, hint = "code-error", f"Mend the code and run it again. {_SEE_LOGS.format(run=run)}"
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        code, hint = "out-of-memory", "Use smaller batches, or give the replicas more memory."
    return failure(
        code,
        f"{replica} raised {describe(error)}",
        hint,
        replica,
        traceback=trace,
        needs_peer=type(error).__name__ in _PEER_ERRORS,
    )


def _format(error: BaseException, labels: dict[str, str]) -> str:
    """A traceback without our own frames, and with cells called what the notebook calls them."""
    summary = traceback.TracebackException.from_exception(error)
    pending = [summary]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not _is_plumbing(frame.filename)]
        pending += filter(None, (part.__cause__, part.__context__))
    text = "".join(summary.format()).rstrip()
    for filename, label in labels.items():
        text = text.replace(f'File "{filename}"', label)
    if len(text) > _LONGEST_TRACEBACK:
        text = f"{text[: _LONGEST_TRACEBACK // 2]}\n[...]\n{text[-_LONGEST_TRACEBACK // 2 :]}"
    return text


def _is_plumbing(filename: str) -> bool:
    parts = ("/jupyter_mltrain/runtime/", "/IPython/core/", "/utils/traceback_utils.py")
    return any(part in filename for part in parts)
