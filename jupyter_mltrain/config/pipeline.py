"""The limits of a pipeline, and the names of its steps."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection

from ..errors import Error, did_you_mean

# Two kinds of run.
PIPELINE = "pipeline"
STEP = "step"

MOST_STEPS = 1000
DEFAULT_AT_ONCE = 8

_LONGEST_NAME = 41  # of a step's run, which leaves room for an item's number and a role
_LONGEST_KEY = 20
_MOST_STEPS_LISTED = 30


def keys_for(titles: list[str], run_name: str) -> dict[str, str]:
    """Return a short, safe and unique key for each title, as like it as there is room for."""
    room = max(_LONGEST_NAME - len(run_name) - 1, 0)
    length = min(room, _LONGEST_KEY)
    keys: dict[str, str] = {}
    for number, title in enumerate(titles, 1):
        key = re.sub(r"[^a-z0-9]", "", title.lower())[:length]
        numbers = itertools.count(number)
        while not key[:1].isalpha() or key in keys.values():
            key = f"s{next(numbers)}"
        keys[title] = key
    return keys


def known_step(title: str, steps: Collection[str], named_by: str) -> str:
    """Return the title if it is one of `steps`, or else raise `no-such-step`."""
    if title not in steps:
        listed = ", ".join(list(steps)[:_MOST_STEPS_LISTED]) or "none"
        hint = f"{did_you_mean(title, steps)}The steps are: {listed}."
        raise Error("no-such-step", f"{named_by} names `{title}`, which is not a step.", hint)
    return title
