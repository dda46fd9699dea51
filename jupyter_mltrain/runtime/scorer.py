"""Decides the score of a trial that runs our own code, from all that its chief does."""

from __future__ import annotations

import math
from collections.abc import Callable, Container

from . import events
from .events import Event, Failure, Finding
from .objective import BEST, MODEL, MOST_NAMES, Objective, ObjectiveFinder
from .printed_metrics import LONGEST_LINE, PrintedMetric, Series, printed_values, rounds_to

_MOST_SEARCHED_FOR_NAMES = 1 << 20  # characters


class Scorer:
    """Takes the objective from `mlt.log`, a variable, a library or printed text, in that order."""

    def __init__(
        self, objective: Objective, emit: Callable[[Event], None], varied: Container[str] = ()
    ) -> None:
        """`varied` has the search's parameters, which are variables, but no results of the code."""
        self._varied = varied
        self._finder = ObjectiveFinder(objective)
        self._objective = objective
        self._metric = objective.metric
        self._emit = emit
        self._is_logged = False
        self._is_from_fit = False
        self._printed = PrintedMetric(objective.metric)
        self._model: events.ModelIdentified | None = None
        self._variable: float | None = None
        self._reported_names: dict[str, None] = {}  # in order, without repeats
        self._unfinished_lines: dict[str, str] = {}  # by stream
        self._characters_searched = 0

    def restart(self) -> None:
        """Forget the printed values. After a retry, only logged ones go on from a checkpoint."""
        self._unfinished_lines.clear()
        self._printed = PrintedMetric(self._metric)
        self._model = None
        self._variable = None
        if not self._is_logged:
            self._retract(len(self._finder.curve))

    def on_logged(self, event: events.MetricsLogged) -> None:
        """Take what the code or a library has logged. Call this before the event is passed on."""
        self._reported_names.update(dict.fromkeys(list(event.points)[:MOST_NAMES]))
        if self._metric not in event.points:
            return
        if not self._is_logged:
            self.restart()  # logged values replace printed ones
        self._is_logged = True
        self._is_from_fit = event.by_fit or event.by_trainer
        self._finder.follow_curve(event)

    def on_text(self, stream: str, text: str) -> None:
        """Take what the code has printed on "stdout" or "stderr"."""
        if self._is_logged:
            return
        *lines, rest = (self._unfinished_lines.get(stream, "") + text).split("\n")
        self._unfinished_lines[stream] = rest[-LONGEST_LINE:]
        for line in lines:
            self._read_line(line)

    def on_model(self, event: events.ModelIdentified) -> None:
        """Take note of the epoch whose weights the code has left in its model."""
        self._model = event

    def on_variables(self, numbers: dict[str, float]) -> None:
        """Take the numbers that the code has left in its variables, once it has finished."""
        for stream in list(self._unfinished_lines):
            self._read_line(self._unfinished_lines.pop(stream))
        self._reported_names.update({name: None for name in numbers if name not in self._varied})
        is_logged_by_user = self._is_logged and not self._is_from_fit
        if self._metric not in numbers or is_logged_by_user:
            return
        self._variable = float(numbers[self._metric])
        if series := self._series_of_variable():  # the variable has more digits
            series.values[-1] = self._variable
            if series is self._printed.series[0]:
                self._retract(1)
                self._add(self._variable)
        elif not self._finder.curve:
            self._add(self._variable)

    def conclude(self, replica: str, *, saw_everything: bool) -> Failure | None:
        """Emit the trial's score, or return the failure of a trial that has none.

        Without `saw_everything`, an earlier supervisor may have seen the metric.
        """
        if self._variable is None:
            self._finder.chosen, doubt = self._choose_from_curve()
        else:
            self._finder.chosen, doubt = self._choose_by_variable(self._variable)
        score = self._finder.score()
        if score is not None:
            if doubt:
                self._emit(events.FindingAdded(doubt))
            self._emit(events.Scored(score))
            return None
        if not self._finder.values and not saw_everything:
            return None
        return self._finder.failure(replica, list(self._reported_names))

    def _choose_by_variable(self, variable: float) -> tuple[list[float] | None, Finding | None]:
        """Return the values that count where there is a variable, and any doubt about them."""
        wants_best = self._objective.counts == BEST
        if series := self._series_of_variable():
            counted = series.values if wants_best and not series.ends_in_mean else [variable]
            return counted, None if series.is_clear else self._repeated(series)
        curve = self._finder.curve
        if curve and not any(math.isclose(variable, other, rel_tol=1e-3) for other in curve):
            _, doubt = self._choose_from_curve()  # assigning it is how the user settles that
            return [variable], None if doubt else self._variable_differs()
        if not self._is_logged:
            return [variable], None
        values, doubt = self._choose_from_curve()
        last = (values or curve)[-1]
        if wants_best or not math.isfinite(last):
            return values, doubt
        # The variable may only be left over from the last fold.
        return [variable], doubt if math.isclose(variable, last, rel_tol=1e-6) else None

    def _choose_from_curve(self) -> tuple[list[float] | None, Finding | None]:
        """Return the values that count, or None for the whole curve, and any doubt about them."""
        model = self._model if self._objective.counts == MODEL else None
        if model and model.value is not None:
            return [model.value], self._several_models(model.models) if model.models > 1 else None
        if self._is_logged:
            return None, self._other_weights() if model and model.models else None
        if len(set(self._finder.curve)) < 2:
            return None, None
        series, *others = self._printed.series
        if others:
            return None, self._two_meanings(series, others[0])
        if model and model.epoch and len(series.values) == model.epochs:  # a callback prints it
            return [series.values[model.epoch - 1]], None
        is_clear = series.is_curve if self._objective.counts == BEST else series.is_clear
        return None, None if is_clear else self._repeated(series)

    def _series_of_variable(self) -> Series | None:
        """Return the printed values that end with the variable's, if any do."""
        for series in self._printed.series:
            if self._variable is not None and rounds_to(self._variable, series.last_text):
                return series
        return None

    # The doubts.

    @property
    def _which_counts(self) -> str:
        return f"the {'best' if self._objective.counts == BEST else 'last'} of them counts"

    def _variable_differs(self) -> Finding:
        other = "the metric of training" if self._is_logged else "what is printed under that name"
        return _ambiguous(
            f"The score is the value of the variable `{self._metric}`, which differs from {other}.",
            "If you mean the other value, rename the variable, or report the score with `mlt.log`.",
        )

    def _repeated(self, series: Series) -> Finding:
        return _ambiguous(
            f"`{self._metric}` is printed {len(series.values)} times without a rising epoch or "
            f"step number, and {self._which_counts}.",
            f"If they are folds, assign their mean to `{self._metric}`. If they are a curve, "
            "print the epoch with each, or use `mlt.log`.",
        )

    def _two_meanings(self, latest: Series, other: Series) -> Finding:
        hint = f"Assign the value that you mean to `{self._metric}`, such as the mean of the folds."
        if latest.name == other.name:
            printed = f"Different things are printed as `{self._metric}`"
        else:
            printed = f"Both `{other.name}` and `{latest.name}` are printed"
            hint += f' Or name one in full, in quotes: "{max(latest.name, other.name, key=len)}".'
        return _ambiguous(f"{printed}, and {self._which_counts}.", hint)

    def _several_models(self, count: int) -> Finding:
        return _ambiguous(
            f"{count} models have reported `{self._metric}`, and {self._which_counts}.",
            f"If they are folds, assign their mean to `{self._metric}`.",
        )

    def _other_weights(self) -> Finding:
        return Finding(
            "score-of-other-weights",
            "The model's final weights are not those of any epoch that reported "
            f"`{self._metric}`. The score is the last value, which may not be the final model's.",
            f"Evaluate the model when the code ends, and assign the result to `{self._metric}`.",
        )

    # The curve.

    def _read_line(self, line: str) -> None:
        """Take the metric from a line. Until it is found, also note the names of other numbers."""
        if not self._finder.curve and self._characters_searched < _MOST_SEARCHED_FOR_NAMES:
            self._characters_searched += len(line)
            self._reported_names.update({name: None for name, _, _ in printed_values(line)})
        for value in self._printed.read(line):
            self._add(value)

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


def _ambiguous(message: str, hint: str) -> Finding:
    return Finding("objective-ambiguous", message, hint)
