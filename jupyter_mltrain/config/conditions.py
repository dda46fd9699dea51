"""Reads the conditions in `--param "momentum=0.0..0.9 if optimizer == 'sgd'"`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from ..errors import Error, did_you_mean
from ..runtime import conditions
from ..runtime.spaces import Space

# The word `if`, or else a quoted text, in which it means nothing.
_IF_OR_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|(?P<word>\sif\b)""")
_EXAMPLE = """`--param "momentum=0.0..0.9 if optimizer == 'sgd'"`"""
_MOST_CHECKED = 10_000  # combinations of the values that a condition reads


def split(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the spaces of `--param` without their conditions, and the conditions."""
    spaces = dict(given)
    found = {}
    for name, space in given.items():
        matches = _IF_OR_QUOTED.finditer(space) if isinstance(space, str) else ()
        if word := next((match for match in matches if match["word"]), None):
            spaces[name] = type(space)(space[: word.start()])
            found[name] = space[word.end() :].strip()
    return spaces, found


def attach(space: Space, written: Mapping[str, str]) -> Space:
    """Return the space with these conditions, each parameter after those that it depends on."""
    needs = {name: _names_read(name, condition, space) for name, condition in written.items()}
    ordered = Space()

    def add(name: str, waiting: list[str]) -> None:
        if name in waiting:
            circle = ", ".join(f"`{each}`" for each in waiting[waiting.index(name) :])
            hint = "Remove the condition from one of these parameters."
            raise Error(
                "bad-space", f"The conditions of {circle} depend on each other in a circle.", hint
            )
        if name not in ordered:
            for other in needs.get(name, ()):
                add(other, [*waiting, name])
            ordered[name] = dataclasses.replace(space[name], condition=written.get(name))

    for name in space:
        add(name, [])
    for name, read in needs.items():
        _check_can_hold(name, ordered, read)
    return ordered


def _names_read(name: str, condition: str, space: Space) -> list[str]:
    """Return the parameters that a condition reads. Raise if it is malformed or reads any other."""
    try:
        names = conditions.names_in(condition)
    except (ValueError, TypeError):
        names = []
    if not names:
        hint = (
            "Compare other parameters with plain values, and join such tests with `and`, `or` and "
            f"`not`, as in {_EXAMPLE}. A choice that has the word `if` in it needs quotes."
        )
        raise Error("bad-space", f"The condition of `{name}` cannot be read.", hint)
    for other in names:
        if other not in space:
            message = f"The condition of `{name}` reads `{other}`, which the search does not vary."
            hint = f"{did_you_mean(other, space)}Put text in quotes, as in {_EXAMPLE}."
            raise Error("bad-space", message, hint)
    return names


def _check_can_hold(name: str, space: Space, read: list[str]) -> None:
    """Refuse a condition that no point meets, as after a typing mistake in a choice."""
    deciding = Space({other: space[other] for other in read}).without_conditions()
    if not deciding.size or deciding.size > _MOST_CHECKED:
        return
    if not any(space.varies(name, deciding.at(index)) for index in range(deciding.size)):
        values = "; ".join(f"`{other}` takes {each}" for other, each in deciding.items())
        raise Error("bad-space", f"The condition of `{name}` is never true.", f"{values:.300}.")
