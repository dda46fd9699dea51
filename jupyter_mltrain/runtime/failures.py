"""Why a replica failed, as plain data that travels in events."""

from __future__ import annotations

import re
import signal
import sys
import traceback
from typing import Any

from ..errors import Error, describe
from . import broken_packages, frameworks
from .launch import Launch

Failure = dict[str, Any]

_LONGEST_TRACEBACK = 20_000
_SEE_LOGS = "`mltrain logs {run}` shows what it printed."
_PEER_ERRORS = re.compile(
    r"(Unavailable|Aborted|Cancelled|Internal|DistNetwork|DistBackend|DistStore)Error\b"
    r"|RuntimeError: .*Connection (closed|reset) by peer"
)
_MEMORY_ERRORS = ("ResourceExhaustedError", "OutOfMemoryError")
_MISSING_FILE = re.compile(r"No such file|not found|does not exist|NotFoundError")


def failure(code: str, message: str, hint: str, replica: str = "", **more: Any) -> Failure:
    return {"code": code, "message": message, "hint": hint, "replica": replica, **more}


def lost(run: str, replica: str, wait_status: int | None = None) -> Failure:
    """`wait_status` is an exit status, or the negated number of the signal that ended it."""
    how = "disappeared"
    if wait_status is not None and wait_status >= 0:
        how = f"exited with status {wait_status} before its code had finished"
    elif wait_status is not None:
        how = f"was killed by signal {-wait_status} ({signal.strsignal(-wait_status)})"
    hint = f"{_SEE_LOGS.format(run=run)} `--retries` restarts a job that loses a replica."
    if wait_status == -signal.SIGKILL:
        hint = f"The system does this when memory runs out. {hint}"
    return failure("replica-lost", f"{replica} {how}.", hint, replica)


def out_of_memory(replica: str, limit: int | None) -> Failure:
    message = f"{replica} ran out of memory."
    if limit:
        message = f"{replica} used more than its {limit / 2**20:,.0f} MiB of memory."
    return failure("out-of-memory", message, "Raise `--memory`, or use smaller batches.", replica)


def never_started(absent: list[str], seconds: float) -> Failure:
    names = ", ".join(absent[:5]) + (f" and {len(absent) - 5} more" if absent[5:] else "")
    waited = f"{seconds / 60:g} min" if seconds >= 120 else f"{seconds:g} s"
    hint = "Ask for less, or raise `--start-timeout`. With `--queue`, all start together."
    return failure("start-timeout", f"{names} did not start within {waited}.", hint, final=True)


def timed_out() -> Failure:
    hint = "Raise `--timeout`, or train for fewer epochs."
    return failure("timeout", "The job reached its time limit.", hint, final=True)


def from_exception(error: BaseException, launch: Launch, labels: dict[str, str]) -> Failure:
    run, replica, trace = launch.run, launch.replica, format_traceback(error, labels)
    if launch.moved_from and (module := _missing_module(error)):
        message = f"{replica} cannot import `{module}`: the image does not have it."
        hint = "Add its package with `--pip`, or use another `--image`."
        details = {
            "traceback": trace,
            "module": module,
            "python": [*sys.version_info[:2]],
            "final": True,
        }
        return failure("missing-package", message, hint, replica, **details)
    if broken := broken_packages.find(error):
        hint = how_to_repair(broken.modules, in_pod=bool(launch.moved_from))
        message = broken.explain(replica)
        return failure("broken-package", message, hint, replica, traceback=trace, final=True)
    if isinstance(error, Error):  # our own refusals would only be repeated by a retry
        message = f"{replica}: {error.message}"
        trace = trace.partition("\njupyter_mltrain.errors.")[0]
        return failure(error.code, message, error.hint, replica, traceback=trace, final=True)
    code, hint = "code-error", f"Mend the code and run it again. {_SEE_LOGS.format(run=run)}"
    if isinstance(error, MemoryError) or type(error).__name__ in _MEMORY_ERRORS:
        code, hint = "out-of-memory", "Use smaller batches, or give the replicas more memory."
    elif launch.moved_from and _is_missing_file(error):
        hint = "A pod has only the files that `--include` sends, at relative paths, and the "
        hint += "claims that `--volume` mounts."
    return failure(
        code,
        f"{replica} raised {describe(error)}",
        hint,
        replica,
        traceback=trace,
        needs_peer=bool(_PEER_ERRORS.match(describe(error))),
    )


def how_to_repair(modules: list[str], *, in_pod: bool = False) -> str:
    """Say what to do when the installed packages with these modules do not work together."""
    known = [f'"{each}"' for each in frameworks.requirements(frameworks.of_modules(modules))]
    if in_pod:
        example = f", such as `--pip {' --pip '.join(known)}`" if known else ""
        return (
            "The fault is in the image's packages, not in your code. Use another `--image`, or "
            f"name versions that work together with `--pip`{example}."
        )
    if known:
        step = f"`pip install {' '.join(known)}` installs versions that work together."
    else:
        step = "Install a version of it that suits the others. `pip check` lists known conflicts."
    return f"The fault is in the installed packages, not in your code. {step}"


def _missing_module(error: BaseException) -> str | None:
    cause = error.__cause__ if isinstance(error, Error) else error  # ours, about an input
    return cause.name if isinstance(cause, ModuleNotFoundError) else None


def _is_missing_file(error: BaseException) -> bool:
    if isinstance(error, FileNotFoundError):
        return True
    may_be = isinstance(error, (OSError, ValueError)) or type(error).__name__ == "NotFoundError"
    return may_be and bool(_MISSING_FILE.search(describe(error)))


def format_traceback(error: BaseException, labels: dict[str, str]) -> str:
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
