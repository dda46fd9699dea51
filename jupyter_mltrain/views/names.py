"""Shortens long names so that what differs between them is kept, as `names.ts` does in a page."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable

# The last word starts after a separator or at a capital.
_LAST_WORD = re.compile(r"(?<=[\W_])[^\W_]*$|(?<=[a-z])[A-Z][a-z0-9]*$")
_LONGEST_LEAD = 8


def shortened(names: Iterable[str], length: int) -> dict[str, str]:
    """Return each name as one line of at most `length` characters, as in "efficientn…small"."""
    lines = {name: " ".join(name.split()) for name in names}
    if all(len(line) <= length for line in lines.values()):
        return lines
    following = collections.defaultdict(set)  # the characters after each beginning of a name
    for line in lines.values():
        for end in range(len(line) + 1):
            following[line[:end]].add(line[end : end + 1])

    def forks(line: str) -> list[int]:
        return [end for end in range(len(line) + 1) if len(following[line[:end]]) > 1]

    return {
        name: line if len(line) <= length else _around(line, forks(line), length)
        for name, line in lines.items()
    }


def _around(name: str, forks: list[int], length: int) -> str:
    """Return a name's beginning, and what is at the places where it parts from other names."""
    # If there is no room for all the forks, the last one tells it from the name most like it.
    for first in range(len(forks)):
        starts = {fork: _word_start(name, fork) for fork in forks[first:]}
        for reach in range(length, 2 if len(starts) > 1 else 0, -1):
            stretches = [range(start, fork + reach) for fork, start in starts.items()]
            text = _excerpt(name, set(range(reach)).union(*stretches))
            if len(text) <= length:
                return text
    return f"{name[: length - 1]}…"


def _word_start(name: str, place: int) -> int:
    """Return where the word at a place starts, or a place a little before if the word is long."""
    # At a separator or at the end, it is the word before that differs, as in `1.` beside `10.`.
    last = place if name[place : place + 1].isalnum() else max(place - 1, 0)
    word = _LAST_WORD.search(name[: last + 1])
    start = min(word.start() if word else 0, last)
    return start if last - start <= _LONGEST_LEAD else last - _LONGEST_LEAD // 2


def _excerpt(name: str, kept: set[int]) -> str:
    """Return the characters at these places, with an ellipsis for each gap of two or more."""
    around = kept | {len(name)}
    kept = kept | {place + 1 for place in kept if place + 2 in around}
    marked = (character if place in kept else "…" for place, character in enumerate(name))
    return re.sub("…+", "…", "".join(marked))
