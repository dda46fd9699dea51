"""A pipeline as a run's plan stores it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection

from ..errors import Error, did_you_mean

PIPELINE, STEP = "pipeline", "step"  # the kinds of run
MOST_STEPS, USUAL_AT_ONCE = 1000, 8

_LONGEST_NAME = 41  # of a step's run, which leaves room for an item's number and a role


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
