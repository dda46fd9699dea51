"""The errors that users see. Every code is listed in docs/errors.md."""

from __future__ import annotations

import contextlib
import difflib
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

# The codes which say that a cluster cannot be asked just now.
OUT_OF_TOUCH = ("no-cluster", "cluster-unreachable", "login-expired", "login-failed")

_LONGEST_DESCRIPTION = 300


class Error(Exception):
    """A problem with a stable `code`, a `message` naming the cause and a `hint` on what to do."""

    exit_status = 2

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}"

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message, "hint": self.hint}

    def lines(self) -> list[str]:
        """Return the error as it is shown to a user."""
        return [f"{self.message} [{self.code}]", self.hint]

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows in place of a traceback through our own code."""
        return self.lines()


class RunFailed(Error):
    """A run ended without success. `traceback` is the one raised in `replica`, if any."""

    exit_status = 1

    def __init__(
        self,
        code: str,
        message: str,
        hint: str,
        run: str = "",
        replica: str = "",
        traceback: str = "",
    ) -> None:
        super().__init__(code, message, hint)
        self.run = run
        self.replica = replica
        self.traceback = traceback

    def __str__(self) -> str:
        return "\n".join(part for part in (self.message, self.traceback, self.hint) if part)

    def lines(self) -> list[str]:
        return [*self.traceback.splitlines(), *super().lines()]


class WaitTimeout(Error, TimeoutError):
    """The wait ran out. The run goes on."""

    exit_status = 1


def did_you_mean(word: str, choices: Iterable[Any]) -> str:
    """Return the opening of a hint, or "" when no choice is close to the word."""
    close = difflib.get_close_matches(word, [str(choice) for choice in choices], n=1, cutoff=0.7)
    return f"Did you mean `{close[0]}`? " if close else ""


def describe(error: BaseException) -> str:
    """Return an exception's type and the first line of its text, or the message of one of ours."""
    if isinstance(error, Error):
        return error.message
    name = type(error).__name__
    lines = str(error).strip().splitlines()
    if not lines:
        return name
    return f"{name}: {lines[0].strip()[:_LONGEST_DESCRIPTION]}"


def as_error(error: Exception) -> Error:
    """Return any exception as one of ours, which is shown without a traceback."""
    if isinstance(error, Error):
        return error
    if isinstance(error, FileNotFoundError) and is_current_folder_deleted():
        hint = "Change to one that exists, with `cd` in a shell or `%cd` in a notebook."
        return Error("no-folder", "The current folder has been deleted.", hint)
    if isinstance(error, OSError) and error.filename is not None:
        message = f"{error.filename} cannot be used: {error.strerror}."
        return Error("file-error", message, "Check the path, its permissions and the free space.")
    package = Path(__file__).parent
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f" at {Path(frame.filename).relative_to(package)}, line {frame.lineno}"
        for frame in frames
        if Path(frame.filename).is_relative_to(package)
    ]
    return Error(
        "internal-error",
        f"jupyter-mltrain has failed{places[-1] if places else ''}: {describe(error)}",
        "Please report this message, with the command or the cell that led to it.",
    )


def is_current_folder_deleted() -> bool:
    """Tell whether it has been deleted, although another may have been made under its name."""
    try:
        Path.cwd()
    except FileNotFoundError:
        return True
    return False


@contextlib.contextmanager
def only_our_errors() -> Iterator[None]:
    """Raise any exception as one of ours, whose `__cause__` it is."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise as_error(error) from error
