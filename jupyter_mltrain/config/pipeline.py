"""A pipeline as a run's plan stores it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..errors import Error, did_you_mean

PIPELINE, STEP = "pipeline", "step"  # the kinds of run
MOST_STEPS, USUAL_AT_ONCE = 1000, 8
# A snapshot has a chief. A pipeline's never runs.
REPLICAS = [{"name": "worker-0", "role": "worker", "index": 0, "processes": 1, "gpus": 0}]

_LONGEST_NAME = 41  # of a step's run, which leaves room for an item's number and a role


@dataclass
class Work:
    """What the record of a step's run is made from."""

    kind: str
    options: dict[str, Any]
    parameters: dict[str, Any]
    plan: dict[str, Any]


@dataclass
class StepPlan:
    key: str  # its run's name is the pipeline's, a dash and this
    title: str
    after: list[str]  # the keys of all that it waits for
    told_after: list[str]  # those that `--after` names
    reads: list[str]
    assigns: list[str]
    work: Work
    gate: Work | None = None
    when: str | None = None
    item: str | None = None  # with `--for-each`
    at_once: int | None = None  # of its items
    caches: bool = True
    consults: list[str] = field(default_factory=list)  # see capture.interface
    points: list[dict[str, str]] = field(default_factory=list)  # of a search that Argo fans out

    @classmethod
    def of(cls, stored: dict[str, Any]) -> StepPlan:
        gate = stored["gate"] and Work(**stored["gate"])
        parts: dict[str, Any] = {"work": Work(**stored["work"]), "gate": gate}
        return cls(**stored | parts)

    @property
    def condition_key(self) -> str:
        return f"{self.key}-if"

    def works(self) -> Iterator[tuple[str, Work]]:
        """Each with the key of its bundle."""
        if self.gate:
            yield self.condition_key, self.gate
        yield self.key, self.work


def keys_for(titles: list[str], run: str) -> dict[str, str]:
    """Short and safe, and as like the titles as there is room for."""
    room, keys = min(_LONGEST_NAME - len(run) - 1, 20), dict[str, str]()
    for number, title in enumerate(titles, 1):
        key = re.sub(r"[^a-z0-9]", "", title.lower())[: max(room, 0)]
        choices = itertools.chain([key], (f"s{n}" for n in itertools.count(number)))
        keys[title] = next(c for c in choices if c[:1].isalpha() and c not in keys.values())
    return keys


def known_step(title: str, steps: Collection[str], named_by: str) -> str:
    if title not in steps:
        hint = (
            f"{did_you_mean(title, steps)}The steps are: {', '.join(list(steps)[:30]) or 'none'}."
        )
        raise Error("no-such-step", f"{named_by} names `{title}`, which is not a step.", hint)
    return title
