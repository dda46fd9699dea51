"""Builds the `Failure` for each way in which a replica can fail."""

from __future__ import annotations

import errno
import re
import signal
import sys
import traceback
from dataclasses import replace
from pathlib import Path

from ..errors import Error, describe, is_current_folder_deleted
from . import broken_packages, collisions, frameworks, units
from .events import Failure
from .launch import Launch
from .values import left_behind

_LONGEST_TRACEBACK = 20_000
_MOST_NAMED_REPLICAS = 5
_PEER_ERRORS = re.compile(
    r"(Unavailable|Aborted|Cancelled|Internal|DistNetwork|DistBackend|DistStore)Error\b"
    r"|RuntimeError: .*Connection (closed|reset) by peer"
)
_MEMORY_ERRORS = ("ResourceExhaustedError", "OutOfMemoryError")
_GPU_IS_FULL = re.compile(r"(CUDA|HIP)( error:)? out of memory|_STATUS_ALLOC_FAILED|allocator GPU_")
_MISSING_FILE = re.compile(r"No such file|not found|does not exist|NotFoundError")
# Frames in these files say nothing about the user's code.
_INTERNAL_PATHS = (
    "/jupyter_mltrain/runtime/",
    "/IPython/core/",
    "/utils/traceback_utils.py",
    "/importlib/__init__.py",
    "<frozen importlib.",
)


def lost(run: str, replica: str, wait_status: int | None = None) -> Failure:
    """Return the failure of a replica that ended before its code had finished.

    `wait_status` is an exit status, or the negated number of the signal that ended it.
    """
    if wait_status is None:
        how = "disappeared"
    elif wait_status >= 0:
        how = f"exited with status {wait_status} before its code had finished"
    else:
        how = f"was killed by signal {-wait_status} ({signal.strsignal(-wait_status)})"
    hint = f"{_see_logs(run)} `--retries` restarts a job that loses a replica."
    if wait_status == -signal.SIGKILL:
        hint = f"The system does this when memory runs out. {hint}"
    message = f"{replica} {how}."
    return Failure("replica-lost", message, hint, replica, is_unexplained=wait_status is None)


def command_failed(run: str, replica: str, wait_status: int) -> Failure:
    """Return the failure of a replica whose command, from a spec, has not ended with status 0."""
    if wait_status < 0:
        return lost(run, replica, wait_status)
    message = f"{replica} exited with status {wait_status}."
    return Failure("replica-lost", message, _see_logs(run), replica)


def out_of_memory(replica: str, limit: int | None) -> Failure:
    """Return the failure of a replica that has used too much memory. `limit` is in bytes."""
    if limit:
        message = f"{replica} used more than its {limit / 2**20:,.0f} MiB of memory."
    else:
        message = f"{replica} ran out of memory."
    return Failure("out-of-memory", message, "Raise `--memory`, or use smaller batches.", replica)


def never_started(absent: list[str], seconds: float) -> Failure:
    """Return the failure of a job that has waited this long for these replicas."""
    names = ", ".join(absent[:_MOST_NAMED_REPLICAS])
    if len(absent) > _MOST_NAMED_REPLICAS:
        names += f" and {len(absent) - _MOST_NAMED_REPLICAS} more"
    waited = units.duration(seconds)
    hint = "Ask for less, or raise `--start-timeout`. With `--queue`, all start together."
    return Failure("start-timeout", f"{names} did not start within {waited}.", hint, is_final=True)


def timed_out() -> Failure:
    """Return the failure of a job that has reached its `--timeout`."""
    hint = "Raise `--timeout`, or train for fewer epochs."
    return Failure("timeout", "The job reached its time limit.", hint, is_final=True)


def folder_gone(launch: Launch) -> Error:
    """Return the error of a replica whose working folder is not there."""
    return Error(
        "folder-gone",
        f"The working folder {launch.workdir} has been deleted or moved.",
        "Put it back, or start the run again from a folder that exists.",
    )


def from_exception(
    error: BaseException, launch: Launch, labels: dict[str, str], setup: list[dict[str, str]]
) -> Failure:
    """Return the failure of a replica that has raised.

    `labels` names the cells by file name. `setup` has the notebook's lines that did not travel.
    """
    trace = format_traceback(error, labels)
    # One of our errors about an input has the real problem as its cause.
    cause = error.__cause__ if isinstance(error, Error) else error
    failure = _classify(error, cause, launch, trace)
    if failure.code == "code-error" and (hint := left_behind.hint(error, setup)):
        failure = replace(failure, hint=f"{hint} {failure.hint}")
    return replace(failure, is_missing_file=isinstance(cause, FileNotFoundError))


def _classify(
    error: BaseException, cause: BaseException | None, launch: Launch, trace: str
) -> Failure:
    """Return the most specific failure that fits an exception."""
    replica = launch.replica
    in_pod = bool(launch.moved_from)
    if in_pod and isinstance(cause, ModuleNotFoundError) and cause.name:
        return Failure(
            "missing-package",
            f"{replica} cannot import `{cause.name}`: the image does not have it.",
            "Add its package with `--pip`, or use another `--image`.",
            replica,
            traceback=trace,
            is_final=True,
            module=cause.name,
            python=sys.version_info[:2],
        )
    broken = broken_packages.find(error)
    if broken:
        hint = how_to_repair(broken.modules, in_pod=in_pod)
        message = broken.explain(replica)
        return Failure("broken-package", message, hint, replica, traceback=trace, is_final=True)
    if _is_due_to_folder(error, launch):
        error = folder_gone(launch)
    if isinstance(error, Error):  # our own refusals would only be repeated by a retry
        message = f"{replica}: {error.message}"
        trace = trace.partition("\njupyter_mltrain.errors.")[0]
        return Failure(error.code, message, error.hint, replica, traceback=trace, is_final=True)
    return _code_error(error, launch, trace)


def _code_error(error: BaseException, launch: Launch, trace: str) -> Failure:
    """Return the failure for an exception of the user's code, which a retry may get past."""
    code = "code-error"
    description = describe(error)
    message = f"{launch.replica} raised {description}"
    if _GPU_IS_FULL.search(description):
        code = "out-of-memory"
        hint = (
            "Use smaller batches or mixed precision. `nvidia-smi` shows whether another process, "
            "such as a notebook's kernel, holds some of the GPU's memory."
        )
    elif isinstance(error, MemoryError) or type(error).__name__ in _MEMORY_ERRORS:
        code = "out-of-memory"
        hint = "Use smaller batches, or give the replicas more memory."
    elif launch.moved_from and _looks_like_missing_file(error):
        hint = (
            "A pod has only the files that `--include` sends, at relative paths, and the "
            "claims that `--volume` mounts."
        )
    elif collision := collisions.explain(error, launch):
        cause, hint = collision
        message = f"{message.rstrip('.')}. {cause}"
    else:
        hint = f"{_next_step(error, launch)} {_see_logs(launch.run)}"
    if _has_left_its_place(launch):  # libraries have many ways to say that they miss a file
        hint = f"{folder_gone(launch).message} That may be the cause. {hint}"
    return Failure(
        code,
        message,
        hint,
        launch.replica,
        traceback=trace,
        needs_peer=bool(_PEER_ERRORS.match(description)),
    )


def _next_step(error: BaseException, launch: Launch) -> str:
    """Say where to look for an exception's cause, which need not be in the code."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Free some space on the disk, and run it again."
    if isinstance(error, FileNotFoundError):
        return f"Check that the file is there. Relative paths start at {launch.workdir}."
    if isinstance(error, ModuleNotFoundError):
        return "Check the module's name, and that its package is installed."
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return "A job cannot ask for input. Ask in an earlier cell, and use the answer here."
    if _PEER_ERRORS.match(describe(error)) and len(launch.peers) > 1:
        return "It may have lost touch with another replica. `--retries` restarts such a job."
    return "The traceback shows the line that raised the error."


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
        step = "Install versions that work together. `pip check` lists the known conflicts."
    return f"The fault is in the installed packages, not in your code. {step}"


def _see_logs(run: str) -> str:
    return f"`mltrain logs {run}` shows what it printed."


def _is_due_to_folder(error: BaseException, launch: Launch) -> bool:
    """Tell whether a file is missing because the working folder has gone."""
    if not _looks_like_missing_file(error) or not _has_left_its_place(launch):
        return False
    path = getattr(error, "filename", None)
    is_relative = isinstance(path, (str, Path)) and not Path(path).is_absolute()
    return is_current_folder_deleted() or not is_relative  # a relative path follows a rename


def _has_left_its_place(launch: Launch) -> bool:
    return is_current_folder_deleted() or not Path(launch.workdir).is_dir()


def _looks_like_missing_file(error: BaseException) -> bool:
    """Tell whether an error is about a missing file, as libraries raise other types for that."""
    if isinstance(error, FileNotFoundError):
        return True
    if isinstance(error, (OSError, ValueError)) or type(error).__name__ == "NotFoundError":
        return bool(_MISSING_FILE.search(describe(error)))
    return False


def format_traceback(error: BaseException, labels: dict[str, str]) -> str:
    """Return a traceback without our own frames, and with cells named as in the notebook."""
    summary = traceback.TracebackException.from_exception(error)
    pending = [summary]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not _is_internal(frame.filename)]
        pending.extend(chained for chained in (part.__cause__, part.__context__) if chained)
    text = "".join(summary.format()).rstrip()
    for filename, label in labels.items():
        text = text.replace(f'File "{filename}"', label)
    if len(text) > _LONGEST_TRACEBACK:
        half = _LONGEST_TRACEBACK // 2
        text = f"{text[:half]}\n[...]\n{text[-half:]}"
    return text


def _is_internal(filename: str) -> bool:
    return any(path in filename for path in _INTERNAL_PATHS)
