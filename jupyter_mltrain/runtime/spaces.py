"""The values that a search's parameters can take.

A value is handled as its `repr`, which keeps its type through JSON and can be compared. Outside
Python, in a variable of a pod or in Katib, it is a word, which needs no quoting.
"""

from __future__ import annotations

import ast
import bisect
import functools
import itertools
import math
import re
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Union

from . import conditions
from .serialization import OMIT_DEFAULT

Point = dict[str, str]  # each parameter's value, as its `repr`

_WORD = re.compile(r"[\w.+-]{1,63}", re.ASCII)
_MOST_COMBINATIONS = 10_000  # of the values that conditions read, for a space to be counted


def value_of(text: str) -> Any:
    """Return the value that has this `repr`."""
    try:
        return ast.literal_eval(text)
    except ValueError:
        return float(text)  # infinity and NaN have no literal


def values_of(point: Point) -> dict[str, Any]:
    """Return the value of each parameter of a point."""
    return {name: value_of(text) for name, text in point.items()}


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included."""

    low: float  # an int makes it a range of whole numbers
    high: float
    log: bool = False
    step: float | None = None
    condition: str | None = field(default=None, metadata=OMIT_DEFAULT)  # when it is varied

    def __str__(self) -> str:
        bounds = f"{self.low!r}..{self.high!r}"
        if self.log:
            return f"{bounds}:log"
        if self.step:
            return f"{bounds}:{self.step!r}"
        return bounds

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int)

    @property
    def size(self) -> int | None:
        """The number of its values, or None if it is continuous."""
        if not self.step and not self.is_whole:
            return None
        return int(self._steps_to(self.high)) + 1

    def at(self, index: int) -> str:
        """Return the value that is `index` steps above the lowest."""
        exact = _exact(self.low) + index * _exact(self.step or 1)
        return repr(int(exact) if self.is_whole else float(exact))

    def nearest(self, number: float) -> str:
        """Return the value that is closest to a number."""
        number = min(max(number, self.low), self.high)
        if self.size is None:
            return repr(float(number))
        return self.at(self.position(number))

    def position(self, number: float) -> int:
        """Return the index of the value that is closest to a number."""
        last = (self.size or 1) - 1
        return min(round(self._steps_to(number)), last)

    def holds(self, text: str) -> bool:
        """Tell whether this is one of its values."""
        value = value_of(text)
        return type(value) in (int, float) and math.isfinite(value) and self.nearest(value) == text

    def word(self, text: str) -> str:
        """Return the word for a value. A number is one already."""
        return text

    def read(self, word: str) -> str:
        """Return the value that a word stands for."""
        is_whole = word.lstrip("-").isdigit()
        return self.nearest(int(word) if is_whole else float(word))

    def _steps_to(self, number: float) -> Decimal:
        return (_exact(number) - _exact(self.low)) / _exact(self.step or 1)


@dataclass(frozen=True)
class Choices:
    """A list of values. Its methods mean what those of `Range` do."""

    choices: list[str]
    condition: str | None = field(default=None, metadata=OMIT_DEFAULT)

    def __str__(self) -> str:
        return ", ".join(self.choices)

    @property
    def size(self) -> int:
        return len(self.choices)

    @property
    def words(self) -> list[str]:
        """The values themselves if all of them are distinct words, and else their positions."""
        unquoted = [text.strip("'") for text in self.choices]
        if all(map(_WORD.fullmatch, unquoted)) and len(set(unquoted)) == self.size:
            return unquoted
        return [f"choice-{number}" for number in range(1, self.size + 1)]

    def at(self, index: int) -> str:
        return self.choices[index]

    def holds(self, text: str) -> bool:
        return text in self.choices

    def word(self, text: str) -> str:
        return self.words[self.choices.index(text)]

    def read(self, word: str) -> str:
        return self.choices[self.words.index(word)]


Dimension = Union[Range, Choices]


def describe(dimension: Dimension) -> str:
    """Return a dimension with its condition, as `--param` has it."""
    return f"{dimension} if {dimension.condition}" if dimension.condition else str(dimension)


class Space(dict[str, Dimension]):
    """The dimension of each parameter of a search.

    A point lacks the parameters whose conditions are false there. A condition reads only
    parameters that come before its own.
    """

    @property
    def is_conditional(self) -> bool:
        return any(dimension.condition for dimension in self.values())

    @property
    def size(self) -> int | None:
        """The number of its points, or None if it is continuous or cannot be counted."""
        if self.is_conditional:
            return self._parts.size if self._parts else None
        size = math.prod(dimension.size or 0 for dimension in self.values())
        return size or None

    def at(self, index: int) -> Point:
        """Return a point, in the order of nested loops. A continuous dimension stays at `low`."""
        if self.is_conditional and self._parts:
            return self._parts.at(index)
        point = {}
        for name, dimension in reversed(self.items()):
            index, position = divmod(index, dimension.size or 1)
            point[name] = dimension.at(position)
        return self.active(point)

    def active(self, values: Point) -> Point:
        """Return those of these values whose conditions are true."""
        point: Point = {}
        for name in self:
            if name in values and self.varies(name, point):
                point[name] = values[name]
        return point

    def varies(self, name: str, point: Point) -> bool:
        """Tell whether a parameter is varied where the others have these values."""
        condition = self[name].condition
        return condition is None or conditions.is_true(condition, values_of(point))

    def holds(self, point: Point) -> bool:
        """Tell whether this is one of its points."""
        if point.keys() != {name for name in self if self.varies(name, point)}:
            return False
        return all(self[name].holds(text) for name, text in point.items())

    def words(self, point: Point) -> list[str]:
        """Return a point as one word for each dimension. `read` drops those that it lacks."""
        return [each.word(point.get(name) or each.at(0)) for name, each in self.items()]

    def read(self, words: list[str]) -> Point:
        """Return the point that these words stand for."""
        values = {name: self[name].read(words[position]) for position, name in enumerate(self)}
        return self.active(values)

    def without_conditions(self) -> Space:
        return Space({name: replace(each, condition=None) for name, each in self.items()})

    @functools.cached_property
    def _parts(self) -> _Parts | None:
        """The space split by the values that its conditions read, if those are few enough."""
        written = [dimension.condition for dimension in self.values() if dimension.condition]
        read = {name for condition in written for name in conditions.names_in(condition)}
        deciding = Space({name: self[name] for name in self if name in read}).without_conditions()
        if not deciding.size or deciding.size > _MOST_COMBINATIONS:
            return None
        points = (self.active(deciding.at(index)) for index in range(deciding.size))
        distinct = {tuple(point.items()): point for point in points}
        return _Parts([self._part_at(point) for point in distinct.values()])

    def _part_at(self, fixed: Point) -> Space:
        """Return the space that is left once the conditions have these values to read."""
        part = Space({name: each for name, each in self.items() if self.varies(name, fixed)})
        part.update({name: Choices([text]) for name, text in fixed.items()})
        return part.without_conditions()


class _Parts:
    """Spaces without conditions, whose points are numbered one space after another."""

    def __init__(self, spaces: list[Space]) -> None:
        self._spaces = spaces
        self._starts = [0, *itertools.accumulate(space.size or 1 for space in spaces)]
        self.size = self._starts[-1] if all(space.size for space in spaces) else None

    def at(self, index: int) -> Point:
        index %= self._starts[-1]
        position = bisect.bisect_right(self._starts, index) - 1
        return self._spaces[position].at(index - self._starts[position])


def _exact(number: float) -> Decimal:
    """Return a number as it was written, so that three steps of 0.1 make 0.3."""
    return Decimal(str(number))
