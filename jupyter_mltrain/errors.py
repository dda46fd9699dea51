"""The errors that users see. Every code is listed in docs/errors.md."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

# The codes which say that a cluster cannot be asked just now.
OUT_OF_TOUCH = ("no-cluster", "cluster-unreachable", "login-expired")


class Error(Exception):
    """A problem with a stable `code`, a `message` naming the cause and a `hint` on what to do."""

    exit_status = 2

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(code, message, hint)
        self.code, self.message, self.hint = code, message, hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}"

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message, "hint": self.hint}

    def lines(self) -> list[str]:
        return [f"{self.message} [{self.code}]", self.hint]

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback through our own code."""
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
        self.run, self.replica, self.traceback = run, replica, traceback

    def __str__(self) -> str:
        return "\n".join(filter(None, (self.message, self.traceback, self.hint)))

    def lines(self) -> list[str]:
        return [*self.traceback.splitlines(), *super().lines()]


class WaitTimeout(Error, TimeoutError):
    """The wait ran out. The run goes on."""

    exit_status = 1


def did_you_mean(word: str, choices: Iterable[Any]) -> str:
    """The opening of a hint, or nothing when no choice is close."""
    close = difflib.get_close_matches(word, [str(choice) for choice in choices], n=1, cutoff=0.7)
    return f"Did you mean `{close[0]}`? " if close else ""


def describe(error: BaseException) -> str:
    """An exception in one line."""
    if isinstance(error, Error):
        return error.message
    text = next((line.strip() for line in str(error).splitlines() if line.strip()), "")
    return f"{type(error).__name__}: {text[:300]}" if text else type(error).__name__
