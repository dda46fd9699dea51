"""Parses the values of the options that only a search has."""

from __future__ import annotations

import re
from typing import Any

from . import parsers

_SEVERAL_NAMES = re.compile(r"[\w/]+(\s*,\s*[A-Za-z][\w/]*)+")


def objective(value: Any) -> str:
    """Accept the name of one metric."""
    names = value if isinstance(value, (list, tuple)) else [value]
    if len(names) != 1 or _SEVERAL_NAMES.fullmatch(parsers.text(names[0])):
        raise ValueError(
            "one metric, as a search has one objective. To weigh several, add them up in the "
            "code, as in `cost = error + 0.01 * size`"
        )
    return parsers.text(names[0])


def points(value: Any) -> list[dict[str, Any]]:
    """Parse points, each of which is a mapping or text such as `lr=0.01,units=64`."""
    items = value if isinstance(value, (list, tuple)) else [value]
    return [parsers.assignments(item) for item in items]
