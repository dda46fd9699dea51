"""Reads curves, progress and a trial's score from code that reports none of them to us.

What it says follows from the stream alone, so a recorder that takes over says the same.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from ..manifests.checks.collectors import explanation
from ..manifests.collector import EVENTS, FILE, STDOUT, Collector
from ..records.logs import as_left_on_screen
from ..records.plans import Plan
from ..runtime import events, serialization, tfevents
from ..runtime.events import Event, Failure, Finding
from ..runtime.execution.commands import COLLECTED
from ..runtime.job import STEP_LIMIT
from ..runtime.objective import ObjectiveFinder
from ..runtime.printed_metrics import printed_values
from .curves import Curves, Source

_EPOCH = re.compile(r"Epoch (\d{1,9})/(\d{1,9})\s*")
_KERAS_BAR = re.compile(r"\s*(?P<done>\d+)/(?P<total>\d+|Unknown) .*- \w+: ")
_SIDECAR_PREFIX = re.compile(r"[IWEF]\d{4} [\d:.]+ +\d+ (?P<file>\S+)\.go:\d+\] ")
_STEP_NAMES = ("step", "global_step", "iteration", "iter", "epoch")
_VALIDATION_FOLDERS = ("validation", "val", "eval", "test")
_LONGEST_LINE = 20_000


class Scraper:
    """Turns the output of one replica of a spec into events."""

    def __init__(self, plan: Plan, replica: str, *, is_chief_replica: bool) -> None:
        self._replica = replica
        self._is_chief_replica = is_chief_replica
        self._is_foreign = plan.foreign is not None  # then Katib scores a trial, and we do not
        self._collector = plan.collector
        self._wanted = plan.collector.metrics if plan.collector else []
        self._curves = Curves(self._wanted)
        self._finder = ObjectiveFinder(plan.trial.objective) if plan.trial else None
        self._printed_objective = ""  # the last `name: value` of it, as it was written
        self._unfinished_line = b""
        self._epoch: tuple[int, int] | None = None  # the one in progress, and how many there are

    def feed(self, item: bytes | Event) -> Iterator[Event]:
        """Yield the events to record for the next text or event of the stream."""
        if not isinstance(item, bytes):
            yield from self._on_event(item)
            return
        *lines, rest = (self._unfinished_line + item).split(b"\n")
        self._unfinished_line = rest[-_LONGEST_LINE:]
        for line in lines:
            yield from self._on_line(line)

    def _on_event(self, event: Event) -> Iterator[Event]:
        match event:
            case events.MetricsLineRead():
                yield from self._on_metrics_file_line(event.line)
            case events.ScalarsRead():
                yield from self._on_scalars(event)
            case events.MetricsLogged():
                yield from self._on_katib_values(event)
            case events.OutcomeDecided():
                last_line = self._unfinished_line
                self._unfinished_line = b""
                yield from self._on_line(last_line)
                if self._finder:
                    yield from self._conclude(self._finder, event)
                yield event
            case _:
                yield event

    def _on_line(self, raw: bytes) -> Iterator[Event]:
        """Read a line of the log, which may relay one of an event file or of a metrics file."""
        line = raw[-_LONGEST_LINE:].decode(errors="replace")
        may_have_numbers = "=" in line or ":" in line or "Epoch" in line
        if not may_have_numbers and not self._collector:  # a collector's filter may match anything
            return
        if line.startswith(tfevents.MARK):
            scalars = _parse_scalars(line.removeprefix(tfevents.MARK))
            if scalars:
                yield from self._on_scalars(scalars)
        elif line.startswith(COLLECTED):
            yield from self._on_metrics_file_line(line.removeprefix(COLLECTED))
        else:
            text = as_the_code_printed(line)
            if text is not None:
                self._collect_objective(text, STDOUT)
                yield from self._on_printed(as_left_on_screen(text))

    def _on_printed(self, line: str) -> Iterator[Event]:
        """Read the metrics and the progress from a line that the code has printed."""
        heading = _EPOCH.fullmatch(line)
        if heading:
            self._epoch = (int(heading[1]), int(heading[2]))
            yield from self._report_progress(has_epoch_ended=False)
            return
        bar = _KERAS_BAR.match(line)
        if bar is None:
            yield from self._on_printed_values(line, None, is_bar=False)
        # Any other bar is a batch's, or that of `evaluate`.
        elif self._epoch and bar["done"] == bar["total"] and "ETA" not in line:
            yield from self._on_printed_values(line, self._epoch[0], is_bar=True)
            yield from self._report_progress(has_epoch_ended=True)
            self._epoch = None

    def _on_printed_values(self, line: str, step: int | None, *, is_bar: bool) -> Iterator[Event]:
        """Put the numbers of a line on their curves, at `step` unless the line names one."""
        values = {}
        for name, value, text in printed_values(line):
            if name.lower() in _STEP_NAMES and name not in self._wanted:
                if abs(value) < STEP_LIMIT:
                    step = int(value)
            elif is_bar or "=" in text or self._curves.is_metric(name):
                values[name] = value
            if self._finder and name == self._finder.objective.metric:
                self._printed_objective = text
        collector = self._collector_of(STDOUT)
        if collector:
            collected = collector.read(line)
            yield from self._add(collected, step, Source.COLLECTOR)
            values = {name: value for name, value in values.items() if name not in collected}
        yield from self._add(values, step, Source.PRINTED, are_metrics=is_bar)

    def _on_metrics_file_line(self, line: str) -> Iterator[Event]:
        text = as_the_code_printed(line)
        collector = self._collector_of(FILE)
        if text and collector:
            self._collect_objective(text, FILE)
            yield from self._add(collector.read(text), None, Source.COLLECTOR)

    def _on_scalars(self, scalars: events.ScalarsRead) -> Iterator[Event]:
        """Put the scalars of a TensorBoard event on their curves."""
        try:
            values = {tag: float(text) for tag, text in scalars.values.items()}
        except ValueError:
            return
        folder = posixpath.dirname(scalars.file)
        collector = self._collector_of(EVENTS)
        for tag, value in values.items():
            step = min(scalars.step, STEP_LIMIT)
            if tag.startswith("epoch_"):  # Keras counts them from 0 there
                step += 1
            collected = collector.metrics_of_tag(folder, tag) if collector else []
            if collected:
                yield from self._add(dict.fromkeys(collected, value), step, Source.COLLECTOR)
            elif not tag.endswith("_vs_iterations"):
                name = _keras_name(posixpath.basename(folder), tag)
                yield from self._add({name: value}, step, Source.EVENT_FILE, are_metrics=True)

    def _on_katib_values(self, event: events.MetricsLogged) -> Iterator[Event]:
        """Take the last values that Katib has of a trial. They count whatever the curves say."""
        values = {name: value for name, (_, value) in event.points.items()}
        without_curve = {name: value for name, value in values.items() if name not in self._curves}
        yield from self._add(without_curve, None, Source.COLLECTOR)
        if self._finder and self._finder.objective.metric in values:
            yield events.Scored(values[self._finder.objective.metric])

    def _collector_of(self, kind: str) -> Collector | None:
        """Return the spec's collector if it is of this kind."""
        if self._collector and self._collector.kind == kind:
            return self._collector
        return None

    def _collect_objective(self, line: str, kind: str) -> None:
        """Give the finder every match of the collector, even one that is kept off the curve."""
        collector = self._collector_of(kind)
        if self._finder and collector and not self._is_foreign:
            for name, value in collector.matches(line):
                if name == self._finder.objective.metric:
                    self._finder.collect(value)

    def _add(
        self,
        values: dict[str, float],
        step: int | None,
        source: Source,
        *,
        are_metrics: bool = False,
    ) -> Iterator[Event]:
        """Put values on their curves, and let the finder see what becomes of the objective's."""
        for event in self._curves.add(values, step, source, are_metrics=are_metrics):
            if self._finder:
                self._finder.follow_curve(event)
            yield event

    def _report_progress(self, *, has_epoch_ended: bool) -> Iterator[Event]:
        if not self._is_chief_replica or not self._epoch:
            return
        epoch, epochs = self._epoch
        epochs_done = epoch if has_epoch_ended else max(epoch - 1, 0)
        fraction = min(epochs_done / max(epochs, 1), 1)
        yield events.ProgressMade(
            events.Progress(
                epoch, epochs, step=None, steps=None, fraction=fraction, seconds_left=None
            )
        )

    def _conclude(self, finder: ObjectiveFinder, event: events.OutcomeDecided) -> Iterator[Event]:
        """Yield the last events of a trial, and amend its outcome if it has no usable objective."""
        metric = finder.objective.metric
        if finder.collected:  # otherwise, the search takes the score from the curve
            if metric not in self._curves:
                yield from self._add({metric: finder.collected[-1]}, None, Source.COLLECTOR)
            score = finder.score()
            if score is not None:
                yield events.Scored(score)
        miss = self._collector_miss(finder)
        failure = event.outcome.failure
        if self._is_foreign:
            if miss and failure and failure.code == "no-objective":
                failure = Failure("no-objective", miss.message, miss.hint)
        elif not failure and not event.outcome.stopped:
            failure = finder.failure(self._replica, self._curves.names_seen)
            if failure and failure.code == "no-objective":
                hint = f"Have it print `{metric}=VALUE`, or correct the metric's name."
                failure = replace(failure, hint=hint)
            elif miss and not failure:
                hint = f"It counts here, but Katib would find nothing. {miss.hint}"
                yield events.FindingAdded(replace(miss, hint=hint))
        event.outcome = replace(event.outcome, failure=failure)

    def _collector_miss(self, finder: ObjectiveFinder) -> Finding | None:
        """Return a finding if the code has printed the objective, and the collector missed it."""
        source = self._curves.source_of(finder.objective.metric)
        if source in (None, Source.COLLECTOR) or finder.collected or not self._printed_objective:
            return None
        if not self._collector or not self._collector.wraps_command:
            return None
        message, hint = explanation(self._printed_objective, self._collector)
        return Finding("collector-misses", message, hint)


def as_the_code_printed(line: str) -> str | None:
    """Return a line without the prefix of Katib's sidecar, or None if it is the sidecar's own."""
    prefix = _SIDECAR_PREFIX.match(line)
    if prefix:
        return line[prefix.end() :] if prefix["file"] == "main" else None
    return None if line.startswith("metric_logs:") else line


def _parse_scalars(text: str) -> events.ScalarsRead | None:
    """Return the scalars that `tfevents` has printed, or None for a line that only looks so."""
    try:
        return serialization.from_json(events.ScalarsRead, json.loads(text))
    except (ValueError, RecursionError):
        return None


def _keras_name(folder: str, tag: str) -> str:
    """Return the name that Keras would print for a TensorBoard tag from a folder."""
    name = tag.removeprefix("epoch_")
    return f"val_{name}" if folder in _VALIDATION_FOLDERS else name
