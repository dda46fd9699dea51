"""Decides for the coordinator whether the whole job has stalled, and who is to blame."""

from __future__ import annotations

from collections.abc import Callable

from .. import events
from ..events import Awaited, Event, Finding, Wait
from ..launch import Launch
from ..units import duration

_MOST_NAMES = 5
_MOST_PLACES = 3


class Stalls:
    """Collects where the replicas wait. The job has stalled while none of them is working."""

    def __init__(self, launch: Launch, emit: Callable[[Event], None]) -> None:
        self._launch = launch
        self._emit = emit
        self._waits: dict[str, list[Wait] | None] = {}  # by replica; None while it works
        self._finding: Finding | None = None

    def restart(self) -> None:
        """Forget the last attempt. The event that ends an attempt also ends its stall."""
        self._waits = {}
        self._finding = None

    def note(self, replica: str, waits: list[Wait] | None) -> None:
        """Take in a replica's report, and emit the finding if that changes it."""
        self._waits[replica] = waits
        reports = [self._waits.get(peer.name) for peer in self._launch.peers]
        finding = None
        if None not in reports:
            finding = self._explain([wait for report in reports for wait in report or ()])
        if finding != self._finding:
            self._finding = finding
            self._emit(events.StallChanged(finding))

    def _explain(self, waits: list[Wait]) -> Finding | None:
        """Blame those that are least likely to be waiting for the others."""
        if not waits:
            return None
        least = min(wait.awaited for wait in waits)
        causes = [wait for wait in waits if wait.awaited == least]
        followers = [wait.name for wait in waits if wait.awaited != least]
        if not all(wait.is_idle for wait in causes):
            return None  # busy GPUs may well be training
        launch = self._launch
        sentences = [f"No work has been done for {duration(launch.config.stall_after)}."]
        sentences += _places(causes)
        hint = (
            f"`mltrain stack {launch.run}` shows every thread. If you expect this wait, let it go "
            "on, or raise `--stall-after`."
        )
        if followers:
            sentences.append(f"{_wait(followers)} only for {'it' if len(causes) == 1 else 'them'}.")
        elif least == Awaited.PEERS and len(causes) > 1:
            sentences.append("They all wait for one another.")
            hint = (
                "Check that every worker makes the same collective calls in the same order, and "
                f"that they can reach one another. `mltrain stack {launch.run}` shows every thread."
            )
        return Finding("stalled", " ".join(sentences), hint)


def _places(waits: list[Wait]) -> list[str]:
    """Return a sentence for each of the first places at which workers wait."""
    names_by_place: dict[str, list[str]] = {}
    for wait in waits:
        names_by_place.setdefault(wait.place, []).append(wait.name)
    groups = sorted(names_by_place.items(), key=lambda group: len(group[1]))  # the odd one first
    sentences = [f"{_wait(names)} {place}." for place, names in groups[:_MOST_PLACES]]
    if rest := [name for _, names in groups[_MOST_PLACES:] for name in names]:
        sentences.append(f"{_wait(rest)} elsewhere.")
    return sentences


def _wait(names: list[str]) -> str:
    """Return a phrase such as "worker-0 waits" or "worker-0 and worker-1 wait"."""
    if len(names) == 1:
        return f"{names[0]} waits"
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]} wait"
