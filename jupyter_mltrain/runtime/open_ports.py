"""Refuses a job whose ports cannot be closed, unless its user has accepted that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ..errors import Error

OPEN_PORTS = "open-ports"  # the value of `--allow`, and the code of the error


def refusal(reason: str) -> Error:
    """Return the error for a job whose ports cannot be closed, for this reason."""
    return Error(
        OPEN_PORTS,
        f"The job's ports cannot be closed to others, because {reason}. They have no login, so "
        "whoever reaches one could run code as the job.",
        "If you trust everyone who can reach them, add `--allow open-ports`, or put "
        '`allow = ["open-ports"]` in mltrain.toml.',
    )


def require_consent(allowed: list[str], reason: str) -> None:
    """Raise if there is a reason why the ports stay open, and `--allow` does not accept that."""
    if reason and OPEN_PORTS not in allowed:
        raise refusal(reason)


def refusing(reason: str) -> Callable[..., NoReturn]:
    """Return what stands in for a framework's function that would open a port."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise refusal(reason)

    return refuse
