"""What a search optimizes, and how the chief of a trial finds it in what the code does."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ..errors import did_you_mean
from . import event_stream, failures

_WHOLE = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)"  # as in 1,234
_NUMBER = rf"[-+]?(?:(?:{_WHOLE}(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
# After the name: `=0.1`, `: 0.1`, a dict's `': 0.1`, or `=tensor(0.1`.
_ITS_VALUE = rf"""["']?[ \t]*[:=][ \t]*(?:[a-z][\w.]{{0,20}}\()?({_NUMBER})(?![a-z\d]|[.:/]\d)"""
_NOT_WITHIN_A_NAME = r"(?<![\w/.-])"
_WORD_BEFORE = r"(?:\b([A-Za-z]{1,20}) )?"  # as in `val loss: 0.1`
_ANY_PAIR = re.compile(rf"{_NOT_WITHIN_A_NAME}([a-z_][\w/.-]{{0,60}}){_ITS_VALUE}", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_MOST_NAMES, _LONGEST_LINE, _SEARCHED_FOR_NAMES = 30, 10_000, 1 << 20


@dataclass(frozen=True)
class Objective:
    metric: str
    maximizes: bool = False
    counts: str = "best"  # or "last"

    def __str__(self) -> str:
        return f"{'maximize' if self.maximizes else 'minimize'} {self.metric}"

    def cost(self, value: float) -> float:
        """Lower is better."""
        return -value if self.maximizes else value

    def score(self, values: Sequence[float]) -> float | None:
        """A trial that ends on NaN has none, however good it was: its model is that NaN."""
        if not (values and math.isfinite(values[-1])):
            return None
        if self.counts == "last":
            return values[-1]
        return (max if self.maximizes else min)(filter(math.isfinite, values))


def numbers_in(values: Mapping[str, Any]) -> dict[str, float | str]:
    """Those that are one number: Python's, NumPy's, or a tensor with one element."""
    found = {}
    for name, value in values.items():
        with contextlib.suppress(Exception):  # any object may be among them
            if isinstance(value, (int, float)) or math.prod(value.shape) == 1:
                found[name] = event_stream.number(
                    float(value.item() if hasattr(value, "item") else value)
                )
    return found


class Scorer:
    """Finds the metric: first in `mlt.log`, then in a variable, from Keras, or in print."""

    def __init__(self, objective: Objective, emit: Callable[..., None]) -> None:
        self._objective, self._metric, self._emit = objective, objective.metric, emit
        name = re.escape(objective.metric)
        self._pattern = re.compile(rf"{_WORD_BEFORE}{_NOT_WITHIN_A_NAME}{name}(?i:{_ITS_VALUE})")
        self._values: list[float] = []
        self._is_logged = self._is_from_fit = False
        self._last_printed, self._words_before = "", dict[str, None]()
        self._variable: float | None = None  # if it is none of the values
        self._names: dict[str, None] = {}
        self._unfinished: dict[str, str] = {}
        self._searched = 0

    def restart(self) -> None:
        """What is logged goes on from a checkpoint, but the code prints it all again."""
        self._unfinished.clear()
        if not self._is_logged:
            self._forget(len(self._values))

    def on_logged(self, points: dict[str, Any], *, by_fit: bool) -> None:
        """Call it before the event is passed on."""
        self._names.update(dict.fromkeys(list(points)[:_MOST_NAMES]))
        if self._metric in points:
            self.restart()
            self._is_logged, self._is_from_fit = True, by_fit
            self._values.append(float(points[self._metric][1]))

    def on_text(self, stream: str, text: str) -> None:
        if not self._is_logged:
            *lines, rest = (self._unfinished.get(stream, "") + text).split("\n")
            self._unfinished[stream] = rest[-_LONGEST_LINE:]
            for line in lines:
                self._read(line)

    def on_variables(self, numbers: dict[str, Any]) -> None:
        for stream in list(self._unfinished):
            self._read(self._unfinished.pop(stream))
        self._names.update(dict.fromkeys(numbers))
        if self._metric not in numbers or (self._is_logged and not self._is_from_fit):
            return
        value = float(numbers[self._metric])
        if not self._is_logged and (not self._values or _rounds_to(value, self._last_printed)):
            self._forget(min(len(self._values), 1))
            self._add(value)
        elif not any(math.isclose(value, other, rel_tol=1e-3) for other in self._values):
            self._variable = value

    def conclude(self, replica: str, *, saw_everything: bool) -> failures.Failure | None:
        self._remark_on_doubts()
        if self._variable is not None:
            self._values = [self._variable]
        score = self._objective.score(self._values)
        if score is not None:
            self._emit("score", value=score)
            return None
        if self._values:
            return not_finite(self._metric, self._values[-1], replica)
        return missing(self._metric, list(self._names), replica) if saw_everything else None

    def _remark_on_doubts(self) -> None:
        metric, words = self._metric, list(self._words_before)
        if self._variable is not None:
            other = "Keras's metric" if self._is_logged else "what is printed under that name"
            message = f"The variable `{metric}` counts, and it differs from {other}."
            hint = "If you mean the other, rename the variable. `mlt.log` wins over both."
        elif words[1:] and not self._is_logged:
            names = [f"{word} {metric}".strip() for word in words[:2]]
            message = f"Both `{names[0]}` and `{names[1]}` are printed, and all their values count."
            hint = f'Name one in full, in quotes: "{max(names, key=len)}". Or use `mlt.log`.'
        else:
            return
        self._emit("finding", code="objective-ambiguous", message=message, hint=hint)

    def _read(self, line: str) -> None:
        """Of a progress bar, only what it leaves on the screen."""
        is_for_names = not self._values and self._searched < _SEARCHED_FOR_NAMES
        if not (is_for_names or self._metric in line):
            return
        shown = _left_on_screen(line)
        for word, number in self._pattern.findall(shown):
            self._last_printed = number.replace(",", "")
            self._words_before |= {word: None} if len(self._words_before) < 2 else {}
            self._add(float(self._last_printed))
        if is_for_names:
            self._searched += len(line)
            self._names.update({name: None for name, _ in _ANY_PAIR.findall(shown)})

    def _add(self, value: float) -> None:
        self._values.append(value)
        self._emit(
            "metrics", points={self._metric: (len(self._values), event_stream.number(value))}
        )

    def _forget(self, count: int) -> None:
        if count:
            del self._values[-count:]
            self._emit("retraction", metric=self._metric, count=count)


def printed_values(line: str) -> list[tuple[str, float, str]]:
    """Each `name=value` and `name: value` that stays on the screen, with its text."""
    found = _ANY_PAIR.finditer(_left_on_screen(line))
    return [(pair[1], float(pair[2].replace(",", "")), pair[0]) for pair in found]


def _left_on_screen(line: str) -> str:
    return _COLOUR.sub("", line.rstrip("\r").rpartition("\r")[2][-_LONGEST_LINE:])


def not_finite(metric: str, value: float, replica: str = "") -> failures.Failure:
    hint = "The trial has diverged, and is not ranked. Narrow the ranges to avoid it."
    return failures.failure(
        "not-finite", f"`{metric}` ended as {value}.", hint, replica, final=True
    )


def missing(metric: str, reported: list[str], replica: str = "") -> failures.Failure:
    names = ", ".join(reported[:_MOST_NAMES]) or "no number at all"
    hint = did_you_mean(metric, reported)
    if metric.startswith("val_") and metric.removeprefix("val_") in reported:
        hint = "Keras reports it once `fit` has `validation_data` or `validation_split`. "
    hint += f"Log it with `mlt.log`, assign or return it as one number, or print `{metric}=VALUE`."
    message = f"The trial never reported `{metric}`. It reported: {names}."
    return failures.failure("no-objective", message, hint, replica, final=True)


def _rounds_to(value: float, printed: str) -> bool:
    last_digit = Decimal(printed).as_tuple().exponent
    return isinstance(last_digit, int) and abs(value - float(printed)) < 10.0 ** min(
        last_digit, 300
    )
