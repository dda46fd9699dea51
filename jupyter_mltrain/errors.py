"""The errors that users see. Every code is listed in docs/errors.md."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

# The codes which say that a cluster cannot be asked just now.
OUT_OF_TOUCH = ("no-cluster", "cluster-unreachable", "login-expired")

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
