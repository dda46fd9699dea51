"""The handles on a search and on its trials."""

from __future__ import annotations

import functools
from typing import Any

from ..errors import Error
from ..monitor.live import LiveRun
from ..records import trials
from ..runtime import spaces
from ..runtime.events import Status
from ..views import figure, table
from .run import Run


class Trial(Run):
    """One trial of a search. It is a `Run`, and its `clone` starts a job outside the search."""

    def __init__(self, search: LiveRun, key: str) -> None:
        self._search = search
        self._key = key

    @functools.cached_property
    def _live(self) -> LiveRun:  # type: ignore[override]
        return self._search.trial(self._key)  # opened at first use, as there may be thousands

    @property
    def _row(self) -> trials.Trial:
        """What the search has recorded of this trial."""
        with self._search.lock:
            row = self._search.trials().trials.get(self._key)
        if row is None:
            raise Error("no-such-trial", f"{self.name} has not started.", "Ask again shortly.")
        return row

    @property
    def name(self) -> str:
        return f"{self._search.name}-{self._key}"

    @property
    def number(self) -> int:
        """Its number, from 1, in the order in which the trials were started."""
        return self._row.number

    @property
    def params(self) -> dict[str, Any]:
        """The values of the parameters that the search varies."""
        return spaces.values_of(self._row.params)

    @property
    def value(self) -> float | None:
        """Its score so far, or None if it has reported none or has ended on NaN."""
        return self._row.value

    @property
    def status(self) -> Status:
        return self._row.status

    def wait(self, timeout: float | str | None = None) -> Run:
        """Return the trial once it has succeeded, or else raise `RunFailed`."""
        try:
            return super().wait(timeout)
        finally:
            self._wait_for_row()

    def stop(self) -> None:
        """End this trial. The search goes on."""
        super().stop()
        self._wait_for_row()

    def _wait_for_row(self) -> None:
        """If the trial has ended, wait for the search to record that, a moment later."""
        if self._live.snapshot().status.is_final:
            self._search.follow_until(lambda: self.status.is_final)

    def __repr__(self) -> str:
        return f"<Trial {self.name}: {self.status}, {self.params} -> {self.value}>"


class Experiment(Run):
    """A hyperparameter search.

    It is a `Run` whose `outputs`, `history`, `artifacts` and `logs` are those of its best trial.
    """

    @property
    def trials(self) -> list[Trial]:
        """The trials, in order of number."""
        with self._live.lock:
            return [Trial(self._live, key) for key in self._live.trials().trials]

    @property
    def best(self) -> Trial | None:
        """The best of the trials that have succeeded so far."""
        best = self._live.trials().best
        return Trial(self._live, best.key) if best else None

    def importance(self) -> dict[str, float]:
        """Return how much each parameter matters to the score, as shares that add up to 1.

        The result is empty with fewer than four trials.
        """
        from ..search import importance

        with self._live.lock:
            return importance.shares(self._live.trials())

    def to_dataframe(self) -> Any:
        """Return a pandas frame with each trial's status, score, parameters and last metrics."""
        try:
            import pandas
        except ImportError:
            message = "`to_dataframe` needs pandas, which is not installed."
            raise Error("missing-package", message, "Run `pip install pandas`.") from None
        with self._live.lock:
            state = self._live.trials()
            heading, rows = table.records(state, list(state.trials.values()))
            mixed = table.mixed_parameters(state)
        frame = pandas.DataFrame(rows, columns=heading)
        for name in mixed:  # pandas would turn 2 into 2.0, and None into NaN
            position = heading.index(name)
            frame[name] = pandas.Series([row[position] for row in rows], dtype=object)
        return frame

    def plot(self, *metrics: str, kind: str = "curves") -> Any:
        """Return a plotly figure. `kind` is "curves", "best", "parallel" or "importance".

        The curves show the named metrics, or by default each trial's objective.
        """
        with self._live.lock:
            state = self._live.trials()
            if kind == "importance":
                return figure.importance(state, self.importance())
            return figure.of_search(
                state, kind, metrics, lambda key: self._live.trial(key).snapshot()
            )

    def _handle_of_clone(self, live: LiveRun) -> Run:
        return Experiment(live)
