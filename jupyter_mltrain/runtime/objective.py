"""What a search optimizes, and how a trial's value of it is found.

`ObjectiveFinder` decides a trial's score or its failure. Two readers give it the values: `Scorer`,
in the supervisor of our own code, and the recorder's `Scraper`, for the log of a spec's code.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ..errors import did_you_mean
from . import events
from .events import Event, Failure, Finding

_WHOLE = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)"  # as in 1,234
_NUMBER = rf"[-+]?(?:(?:{_WHOLE}(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
# After the name: `=0.1`, `: 0.1`, a dict's `': 0.1`, or `=tensor(0.1`.
_ITS_VALUE = rf"""["']?[ \t]*[:=][ \t]*(?:[a-z][\w.]{{0,20}}\()?({_NUMBER})(?![a-z\d]|[.:/]\d)"""
_NOT_WITHIN_A_NAME = r"(?<![\w/.-])"
_WORD_BEFORE = r"(?:\b([A-Za-z]{1,20}) )?"  # as in `val loss: 0.1`
_ANY_PAIR = re.compile(rf"{_NOT_WITHIN_A_NAME}([a-z_][\w/.-]{{0,60}}){_ITS_VALUE}", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_MOST_NAMES = 30
_LONGEST_LINE = 10_000
_MOST_SEARCHED_FOR_NAMES = 1 << 20  # characters
_LARGEST_EXPONENT = 300  # a float overflows soon after


@dataclass(frozen=True)
class Objective:
    """The metric that a search minimizes or maximizes."""

    metric: str
    maximizes: bool = False
    counts: str = "best"  # which of a trial's values is its score: "best" or "last"

    def __str__(self) -> str:
        return f"{'maximize' if self.maximizes else 'minimize'} {self.metric}"

    def cost(self, value: float) -> float:
        """Return the value with its sign chosen so that lower is better."""
        return -value if self.maximizes else value

    def score(self, values: Sequence[float]) -> float | None:
        """Return the value that ranks a trial.

        A trial that ends on NaN has none, however good it was before: its model is that NaN.
        """
        if not values or not math.isfinite(values[-1]):
            return None
        if self.counts == "last":
            return values[-1]
        finite = filter(math.isfinite, values)
        return max(finite) if self.maximizes else min(finite)


class ObjectiveFinder:
    """Holds what one trial has reported of its objective, and decides its score or its failure."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.curve: list[float] = []  # the values that are shown as the metric's curve
        self.variable: float | None = None  # a variable's value that is not on the curve
        self.collected: list[float] = []  # the best and the last that Katib's collector would read

    def follow_curve(self, event: Event) -> None:
        """Apply an event that adds to the objective's curve or takes from it. Ignore any other."""
        metric = self.objective.metric
        if isinstance(event, events.MetricsLogged) and metric in event.points:
            _, value = event.points[metric]
            self.curve.append(float(value))
        elif isinstance(event, events.MetricsRetracted) and event.metric == metric:
            del self.curve[len(self.curve) - event.count :]

    def collect(self, value: float) -> None:
        """Take a value that Katib's collector would read."""
        finite = filter(math.isfinite, self.collected)
        best = sorted(finite, key=self.objective.cost)[:1]
        self.collected = [*best, value]

    @property
    def values(self) -> list[float]:
        """The values that the code has reported. A variable wins over the curve."""
        return self.curve if self.variable is None else [self.variable]

    def score(self) -> float | None:
        """Return the trial's score. The collector's values win, as they would under Katib."""
        return self.objective.score(self.collected or self.values)

    def failure(self, replica: str, reported: list[str]) -> Failure | None:
        """Return why the trial cannot be ranked, if so. `reported` names all its numbers."""
        metric = self.objective.metric
        if not self.values:
            return missing(metric, reported, replica)
        if not math.isfinite(self.values[-1]):
            return not_finite(metric, self.values[-1], replica)
        return None


class Scorer:
    """Reads the objective from what a trial's chief does.

    It looks first in `mlt.log`, then in a variable, then in Keras's metrics or what is printed.
    """

    def __init__(self, objective: Objective, emit: Callable[[Event], None]) -> None:
        self._finder = ObjectiveFinder(objective)
        self._metric = objective.metric
        self._emit = emit
        name = re.escape(objective.metric)
        self._pattern = re.compile(rf"{_WORD_BEFORE}{_NOT_WITHIN_A_NAME}{name}(?i:{_ITS_VALUE})")
        self._is_logged = False
        self._is_from_fit = False
        self._last_printed = ""  # the number, as it was written
        self._words_before: list[str] = []  # the first two that differ, such as "train" and "val"
        self._reported_names: dict[str, None] = {}  # in order, without repeats
        self._unfinished_lines: dict[str, str] = {}  # by stream
        self._characters_searched = 0

    def restart(self) -> None:
        """Forget the printed values. After a retry, only logged ones go on from a checkpoint."""
        self._unfinished_lines.clear()
        if not self._is_logged:
            self._retract(len(self._finder.curve))

    def on_logged(self, event: events.MetricsLogged) -> None:
        """Take what the code or Keras has logged. Call this before the event is passed on."""
        self._reported_names.update(dict.fromkeys(list(event.points)[:_MOST_NAMES]))
        if self._metric not in event.points:
            return
        self.restart()  # logged values replace printed ones
        self._is_logged = True
        self._is_from_fit = event.by_fit
        self._finder.follow_curve(event)

    def on_text(self, stream: str, text: str) -> None:
        """Take what the code has printed on "stdout" or "stderr"."""
        if self._is_logged:
            return
        *lines, rest = (self._unfinished_lines.get(stream, "") + text).split("\n")
        self._unfinished_lines[stream] = rest[-_LONGEST_LINE:]
        for line in lines:
            self._read_line(line)

    def on_variables(self, numbers: dict[str, float]) -> None:
        """Take the numbers that the code has left in its variables, once it has finished."""
        for stream in list(self._unfinished_lines):
            self._read_line(self._unfinished_lines.pop(stream))
        self._reported_names.update(dict.fromkeys(numbers))
        is_logged_by_user = self._is_logged and not self._is_from_fit
        if self._metric not in numbers or is_logged_by_user:
            return
        value = float(numbers[self._metric])
        curve = self._finder.curve
        if not curve:
            self._add(value)
        elif not self._is_logged and _rounds_to(value, self._last_printed):
            self._retract(1)  # the variable has the same value, with more digits
            self._add(value)
        elif not any(math.isclose(value, other, rel_tol=1e-3) for other in curve):
            self._finder.variable = value

    def conclude(self, replica: str, *, saw_everything: bool) -> Failure | None:
        """Emit the trial's score, or return the failure of a trial that has none.

        Without `saw_everything`, an earlier supervisor may have seen the metric.
        """
        ambiguity = self._ambiguity()
        if ambiguity:
            self._emit(events.FindingAdded(ambiguity))
        score = self._finder.score()
        if score is not None:
            self._emit(events.Scored(score))
            return None
        if not self._finder.values and not saw_everything:
            return None
        return self._finder.failure(replica, list(self._reported_names))

    def _ambiguity(self) -> Finding | None:
        """Return a finding if the metric's name stands for two different things."""
        metric = self._metric
        if self._finder.variable is not None:
            other = "Keras's metric" if self._is_logged else "what is printed under that name"
            message = f"The variable `{metric}` counts, and it differs from {other}."
            hint = "If you mean the other, rename the variable. `mlt.log` wins over both."
        elif len(self._words_before) > 1 and not self._is_logged:
            names = [f"{word} {metric}".strip() for word in self._words_before]
            message = f"Both `{names[0]}` and `{names[1]}` are printed, and all their values count."
            hint = f'Name one in full, in quotes: "{max(names, key=len)}". Or use `mlt.log`.'
        else:
            return None
        return Finding("objective-ambiguous", message, hint)

    def _read_line(self, line: str) -> None:
        """Take the metric from a line. Until it is found, also note the names of other numbers."""
        has_budget = self._characters_searched < _MOST_SEARCHED_FOR_NAMES
        wants_names = has_budget and not self._finder.curve
        if not wants_names and self._metric not in line:
            return
        shown = _left_on_screen(line)
        for word, number in self._pattern.findall(shown):
            self._last_printed = number.replace(",", "")
            if word not in self._words_before and len(self._words_before) < 2:
                self._words_before.append(word)
            self._add(float(self._last_printed))
        if wants_names:
            self._characters_searched += len(line)
            self._reported_names.update({name: None for name, _ in _ANY_PAIR.findall(shown)})

    def _add(self, value: float) -> None:
        """Put a value that the code has not logged on the metric's curve."""
        step = len(self._finder.curve) + 1
        self._change_curve(events.MetricsLogged({self._metric: (step, value)}))

    def _retract(self, count: int) -> None:
        """Take the last values off the metric's curve."""
        if count:
            self._change_curve(events.MetricsRetracted(self._metric, count))

    def _change_curve(self, event: Event) -> None:
        self._finder.follow_curve(event)
        self._emit(event)


def numbers_in(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the values that are one number: Python's, NumPy's, or a tensor with one element."""
    found = {}
    for name, value in values.items():
        with contextlib.suppress(Exception):  # any object may be among them
            if isinstance(value, (int, float)) or math.prod(value.shape) == 1:
                found[name] = float(value.item() if hasattr(value, "item") else value)
    return found


def printed_values(line: str) -> list[tuple[str, float, str]]:
    """Return the name, value and whole text of each `name=value` and `name: value` on a line."""
    found = _ANY_PAIR.finditer(_left_on_screen(line))
    return [(pair[1], float(pair[2].replace(",", "")), pair[0]) for pair in found]


def not_finite(metric: str, value: float, replica: str = "") -> Failure:
    """Return the failure of a trial whose objective has ended as NaN or infinity."""
    hint = "The trial has diverged, and is not ranked. Narrow the ranges to avoid it."
    return Failure("not-finite", f"`{metric}` ended as {value}.", hint, replica, is_final=True)


def missing(metric: str, reported: list[str], replica: str = "") -> Failure:
    """Return the failure of a trial that has reported these names, but not its objective."""
    names = ", ".join(reported[:_MOST_NAMES]) or "no number at all"
    if metric.startswith("val_") and metric.removeprefix("val_") in reported:
        hint = "Keras reports it once `fit` has `validation_data` or `validation_split`. "
    else:
        hint = did_you_mean(metric, reported)
    hint += f"Log it with `mlt.log`, assign or return it as one number, or print `{metric}=VALUE`."
    message = f"The trial never reported `{metric}`. It reported: {names}."
    return Failure("no-objective", message, hint, replica, is_final=True)


def _left_on_screen(line: str) -> str:
    """Return a line without its colours, and without what a progress bar has overwritten."""
    last_version = line.rstrip("\r").rpartition("\r")[2]
    return _COLOUR.sub("", last_version[-_LONGEST_LINE:])


def _rounds_to(value: float, printed: str) -> bool:
    """Tell whether a value agrees with a printed number, as far as its digits go."""
    exponent = Decimal(printed).as_tuple().exponent
    if not isinstance(exponent, int):  # NaN or infinity
        return False
    last_digit = 10.0 ** min(exponent, _LARGEST_EXPONENT)
    return abs(value - float(printed)) < last_digit
