"""Tells from their names which metrics belong on one chart, such as `loss` and `val_loss`."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

from ..records.series import Series

EPOCH = "epoch"  # the metric with which code says how far it has got

# The word for a part of the data, anywhere in a name: `val_loss`, `eval/loss`, `Loss/train`.
_SUBSET = re.compile(
    r"(?<![^_/. -])(?P<word>train|training|val|valid|validation|eval|test)([_/. -]+|$)", re.I
)
# What Lightning adds to a metric that it logs both ways, and what we add for another replica.
_SUFFIX = re.compile(r"((?<!per)_(step|epoch))?( \([a-z]+-\d+\))?$")


@functools.lru_cache(maxsize=10_000)
def chart_of(name: str) -> str:
    """Return the name that a metric shares with its twins."""
    return _SUBSET.sub("", _SUFFIX.sub("", name, count=1), count=1).rstrip("_/. -") or name


def is_held_out(name: str) -> bool:
    """Tell whether a metric is measured on validation or test data."""
    subset = _SUBSET.search(name)
    return subset is not None and not subset["word"].lower().startswith("train")


def by_chart(metrics: Mapping[str, Series]) -> list[list[str]]:
    """Return the names on each chart, with those of training first. The loss has the first."""
    charts: dict[str, list[str]] = {}
    for name in metrics:
        charts.setdefault(chart_of(name), []).append(name)
    titles = sorted(charts, key=lambda title: (title.lower() != "loss", title == EPOCH))
    return [sorted(charts[title], key=is_held_out) for title in titles]


def main(metrics: Mapping[str, Series]) -> list[str]:
    """Return the first chart's longest curve of training and its longest of validation."""
    names = next(iter(by_chart(metrics)), [])
    sides = ([name for name in names if is_held_out(name) == side] for side in (False, True))
    return [max(side, key=lambda name: len(metrics[name].steps)) for side in sides if side]
