"""Reads numbers such as `loss: 0.1` from printed text, and tells a curve from other values."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal

_WHOLE = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)"  # as in 1,234
_NUMBER = rf"[-+]?(?:(?:{_WHOLE}(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
# After the name: `=0.1`, `: 0.1`, a dict's `': 0.1`, or `=tensor(0.1`.
_ITS_VALUE = rf"""["']?[ \t]*[:=][ \t]*(?:[a-z][\w.]{{0,20}}\()?({_NUMBER})(?![a-z\d]|[.:/]\d)"""
_NOT_WITHIN_A_NAME = r"(?<![\w/.-])"
_ANY_PAIR = re.compile(rf"{_NOT_WITHIN_A_NAME}([a-z_][\w/.-]{{0,60}}){_ITS_VALUE}", re.IGNORECASE)
_WORD = re.compile(r"\b[A-Za-z]\w+")
_EPOCH = re.compile(r"epoch\W{1,4}(\d+(?:\.\d+)?)", re.IGNORECASE)
_STEP = re.compile(
    r"(?:(?:step|iter|iteration|batch|round|episode)\W{1,4}|^\[)(\d+)", re.IGNORECASE
)
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
LONGEST_LINE = 10_000
_FARTHEST_WORD = 60  # characters before the name
_MOST_SERIES = 30
_FEWEST_FOLDS = 3
_LARGEST_EXPONENT = 300  # a float overflows soon after


@dataclass
class Series:
    """The values that are printed after one word, as after "val" in `val loss: 0.1`."""

    name: str  # with that word, if nothing stands between them
    position: tuple[float, float]  # the epoch and the step of the last value
    values: list[float] = field(default_factory=list)
    last_text: str = ""  # the last value, as it was written
    is_curve: bool = True  # each value has a later epoch or step than the one before

    @property
    def is_clear(self) -> bool:
        """Whether the last value stands for all: they are a curve, equal, or end in their mean."""
        return self.is_curve or len(set(self.values)) == 1 or self.ends_in_mean

    @property
    def ends_in_mean(self) -> bool:
        """Whether the last value is the mean of the others, as it is after those of folds."""
        *others, last = self.values
        if self.is_curve or len(others) < _FEWEST_FOLDS:
            return False
        mean = sum(others) / len(others)
        has_decimals = "." in self.last_text  # or any number nearby would round to it
        return math.isclose(mean, last) or (has_decimals and rounds_to(mean, self.last_text))


class PrintedMetric:
    """The values that the code prints under one name."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._pattern = re.compile(rf"{_NOT_WITHIN_A_NAME}{re.escape(name)}(?i:{_ITS_VALUE})")
        self._series: dict[str, Series] = {}  # by the word before, with the latest series last
        self._epoch = -1.0
        self._step = -1.0

    @property
    def series(self) -> list[Series]:
        """The series, from the one that was printed last."""
        return list(reversed(self._series.values()))

    def read(self, line: str) -> list[float]:
        """Return the metric's values on a line. An epoch or a step holds for later lines too."""
        shown = _left_on_screen(line)
        if epoch := _EPOCH.search(shown):
            self._epoch = float(epoch[1])
        if step := _STEP.search(shown):
            self._step = float(step[1])
        return [self._add(match) for match in self._pattern.finditer(shown)]

    def _add(self, match: re.Match[str]) -> float:
        """Put a value in the series of the word before its name, and return it."""
        before = match.string[max(match.start() - _FARTHEST_WORD, 0) : match.start()]
        *_, word = ["", *_WORD.findall(before)]
        if word not in self._series and len(self._series) >= _MOST_SERIES:
            word = ""
        position = (self._epoch, self._step)
        series = self._series.pop(word, None)
        if series is None:
            is_adjacent = word and before.endswith(f"{word} ")
            series = Series(f"{word} {self._name}" if is_adjacent else self._name, position)
        elif position <= series.position:
            series.is_curve = False
        self._series[word] = series
        series.position = position
        series.last_text = match[1].replace(",", "")
        series.values.append(float(series.last_text))
        return series.values[-1]


def printed_values(line: str) -> list[tuple[str, float, str]]:
    """Return the name, value and whole text of each `name=value` and `name: value` on a line."""
    found = _ANY_PAIR.finditer(_left_on_screen(line))
    return [(pair[1], float(pair[2].replace(",", "")), pair[0]) for pair in found]


def rounds_to(value: float, printed: str) -> bool:
    """Tell whether a value agrees with a printed number, as far as its digits go."""
    exponent = Decimal(printed).as_tuple().exponent
    if not isinstance(exponent, int):  # NaN or infinity
        return False
    last_digit = 10.0 ** min(exponent, _LARGEST_EXPONENT)
    return abs(value - float(printed)) < last_digit


def _left_on_screen(line: str) -> str:
    """Return a line without its colours, and without what a progress bar has overwritten."""
    last_version = line.rstrip("\r").rpartition("\r")[2]
    return _COLOUR.sub("", last_version[-LONGEST_LINE:])
