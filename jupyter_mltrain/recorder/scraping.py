"""Curves, progress and a trial's score, from code that reports none of them to us.

What it says follows from the stream alone, so a recorder that takes over says the same.
"""

from __future__ import annotations

import collections
import contextlib
import json
import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..manifests.checks.collectors import explanation
from ..manifests.collector import EVENTS, FILE, STDOUT, Collector
from ..records.logs import as_left_on_screen
from ..runtime import event_stream, failures, objective, tfevents
from ..runtime.execution.commands import COLLECTED
from ..runtime.objective import Objective

_EPOCH = re.compile(r"Epoch (\d{1,9})/(\d{1,9})\s*")
_KERAS = re.compile(r"\s*(\d+)/(\d+|Unknown) .*- \w+: ")
_OF_THE_SIDECAR = re.compile(r"[IWEF]\d{4} [\d:.]+ +\d+ (\S+)\.go:\d+\] ")
_LIKE_A_METRIC = re.compile(
    r"(loss|acc|accuracy|auc|f1|score|precision|recall|mse|mae|reward|perplexity|error_rate)[\d@_]*$",
    re.IGNORECASE,
)
_COUNTERS = ("step", "global_step", "iteration", "iter", "epoch")
_MOST_CURVES, _MOST_WAITING, _LONGEST_LINE = 40, 200, 20_000
_PRINTED, _WRITTEN, _HEARD = "printed", "written", "heard"  # the last is by Katib's collector


@dataclass
class _Curve:
    source: str
    step: int = -1
    values: list[float] = field(default_factory=list)  # only the objective's are kept
    count: int = 0


class Scraper:
    def __init__(self, plan: dict[str, Any], replica: str, *, is_chief_replica: bool) -> None:
        self._replica, self._is_chief_replica, self._is_katibs = (
            replica,
            is_chief_replica,
            bool(plan.get("foreign")),
        )
        self._collector = Collector(**plan["collector"]) if plan.get("collector") else None
        self._wanted = self._collector.metrics if self._collector else []
        self._objective = Objective(**plan["trial"]["objective"]) if "trial" in plan else None
        self._curves: dict[str, _Curve] = {}
        self._waiting: collections.OrderedDict[str, tuple[int | None, float]]
        self._waiting = collections.OrderedDict()  # a value that stays the same is a setting
        self._held, self._printed = b"", ""
        self._heard: list[float] = []  # of the objective: the best, and the last
        self._epoch: tuple[int, int] | None = None

    def feed(self, item: bytes | event_stream.Event) -> Iterator[event_stream.Event]:
        if not isinstance(item, bytes):
            yield from self._on_event(item)
            return
        *lines, self._held = (self._held + item).split(b"\n")
        self._held = self._held[-_LONGEST_LINE:]
        for line in lines:
            yield from self._on_line(line)

    def _on_event(self, event: event_stream.Event) -> Iterator[event_stream.Event]:
        if event["type"] == "collected":
            yield from self._on_collected(event["line"])
        elif event["type"] == "scalars":
            yield from self._on_scalars(event)
        elif event["type"] == "metrics":
            yield from self._on_last_values({n: v for n, (_, v) in event["points"].items()})
        elif event["type"] == "verdict":
            held, self._held = self._held, b""
            yield from self._on_line(held)
            yield from self._conclude(event, self._objective) if self._objective else [event]
        else:
            yield event

    def _on_line(self, raw: bytes) -> Iterator[event_stream.Event]:
        line = raw[-_LONGEST_LINE:].decode(errors="replace")
        if not ("=" in line or ":" in line or "Epoch" in line or self._collector):
            return
        if line.startswith(tfevents.MARK):
            with contextlib.suppress(ValueError, RecursionError):
                yield from self._on_scalars(json.loads(line.removeprefix(tfevents.MARK)))
        elif line.startswith(COLLECTED):
            yield from self._on_collected(line.removeprefix(COLLECTED))
        elif (text := as_the_code_printed(line)) is not None:
            self._hear(text, STDOUT)
            yield from self._on_printed(as_left_on_screen(text))

    def _on_printed(self, line: str) -> Iterator[event_stream.Event]:
        if epoch := _EPOCH.fullmatch(line):
            self._epoch = (int(epoch[1]), int(epoch[2]))
            yield from self._progress(done=0)
            return
        pairs, bar = objective.printed_values(line), _KERAS.match(line)
        if bar and not (self._epoch and bar[1] == bar[2] and "ETA" not in line):
            return  # a batch's, or that of `evaluate`
        values, step = dict[str, float](), self._epoch[0] if bar and self._epoch else None
        for name, value, text in pairs:
            if name.lower() in _COUNTERS and name not in self._wanted:
                step = int(value) if abs(value) < 2**53 else step
            elif bar or "=" in text or self._is_metric(name):
                values[name] = value
            self._printed = text if [name] == self._wanted[:1] else self._printed
        if self._collector and self._collector.kind == STDOUT:
            yield from self._add(heard := self._collector.read(line), step, _HEARD)
            values = {name: value for name, value in values.items() if name not in heard}
        yield from self._add(values, step, _PRINTED, is_sure=bool(bar))
        if bar:
            yield from self._progress(done=1)
            self._epoch = None

    def _on_collected(self, line: str) -> Iterator[event_stream.Event]:
        text = as_the_code_printed(line)
        if text and self._collector and self._collector.kind == FILE:
            self._hear(text, FILE)
            yield from self._add(self._collector.read(text), None, _HEARD)

    def _hear(self, line: str, kind: str) -> None:
        """Every match counts for the score, even one that is kept off the curve."""
        aim, collector = self._objective, self._collector
        if aim and collector and collector.kind == kind and not self._is_katibs:
            for value in (value for name, value in collector.matches(line) if name == aim.metric):
                best = sorted(filter(math.isfinite, self._heard), key=aim.cost)[:1]
                self._heard = [*best, value]

    def _on_scalars(self, scalars: Any) -> Iterator[event_stream.Event]:
        try:
            folder, step = posixpath.dirname(scalars["file"]), min(int(scalars["step"]), 2**53)
            values = {str(tag): float(value) for tag, value in scalars["values"].items()}
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            return
        collector = self._collector if self._collector and self._collector.kind == EVENTS else None
        for tag, value in values.items():
            at = step + tag.startswith("epoch_")  # Keras counts them from 0 there
            if collector and (heard := collector.metrics_of_tag(folder, tag)):
                yield from self._add(dict.fromkeys(heard, value), at, _HEARD)
            elif not tag.endswith("_vs_iterations"):
                name = _name_of(posixpath.basename(folder), tag)
                yield from self._add({name: value}, at, _WRITTEN, is_sure=True)

    def _on_last_values(self, values: dict[str, float]) -> Iterator[event_stream.Event]:
        """Katib's own, which count whatever the curves say."""
        yield from self._add(
            {n: v for n, v in values.items() if n not in self._curves}, None, _HEARD
        )
        if self._objective and self._objective.metric in values:
            yield event_stream.event("score", value=values[self._objective.metric])

    def _add(
        self, values: dict[str, float], step: int | None, source: str, *, is_sure: bool = False
    ) -> Iterator[event_stream.Event]:
        """A name belongs to the source that had it first, unless the collector hears it."""
        points = {}
        for name, value in values.items():
            curve = self._curves.get(name)
            if curve and curve.source != source and source == _HEARD:
                yield event_stream.event("retraction", metric=name, count=curve.count)
                curve = self._curves[name] = _Curve(source)
            if curve is None and (len(self._curves) < _MOST_CURVES or name in self._wanted):
                has_moved = self._waiting.get(name, (step, value))[1] != value
                if not (is_sure or self._is_metric(name) or has_moved):
                    self._waiting[name] = (step, value)
                    if len(self._waiting) > _MOST_WAITING:
                        self._waiting.popitem(last=False)
                    continue
                curve = self._curves[name] = _Curve(source)
                if first := self._waiting.pop(name, None):
                    yield event_stream.event("metrics", points={name: self._point(name, *first)})
            if curve and curve.source == source:
                points[name] = self._point(name, step, value)
        if points:
            yield event_stream.event("metrics", points=points)

    def _point(self, name: str, step: int | None, value: float) -> tuple[int, float | str]:
        curve = self._curves[name]
        curve.step = max(curve.step + 1, 1 if step is None else step)
        curve.count += 1
        curve.values += [value] * ([name] == self._wanted[:1])
        return curve.step, event_stream.number(value)

    def _is_metric(self, name: str) -> bool:
        return name in self._wanted or bool(_LIKE_A_METRIC.search(name))

    def _progress(self, done: int) -> Iterator[event_stream.Event]:
        if self._is_chief_replica and self._epoch:
            epoch, epochs = self._epoch
            fraction = min(max(epoch - 1 + done, 0) / max(epochs, 1), 1)
            unknown = dict.fromkeys(("step", "steps", "seconds_left"))
            yield event_stream.event(
                "progress", epoch=epoch, epochs=epochs, fraction=fraction, **unknown
            )

    def _conclude(
        self, outcome: event_stream.Event, aim: Objective
    ) -> Iterator[event_stream.Event]:
        if self._heard and aim.metric not in self._curves:
            yield from self._add({aim.metric: self._heard[-1]}, None, _HEARD)
        if (score := aim.score(self._heard)) is not None:
            yield event_stream.event("score", value=score)
        curve, failure, words = self._curves.get(aim.metric), outcome["failure"], None
        is_unheard = curve and curve.source != _HEARD and self._printed and not self._heard
        if is_unheard and self._collector and self._collector.wraps_command:
            words = explanation(self._printed, self._collector)
        if self._is_katibs:
            if words and failure and failure["code"] == "no-objective":
                failure = failures.failure("no-objective", *words)
        elif not (failure or outcome.get("stopped")):
            if curve is None:
                failure = objective.missing(
                    aim.metric, [*self._curves, *self._waiting], self._replica
                )
                failure["hint"] = (
                    f"Have it print `{aim.metric}=VALUE`, or correct the metric's name."
                )
            elif aim.score(curve.values) is None:
                failure = objective.not_finite(aim.metric, curve.values[-1], self._replica)
            elif words:
                hint = f"It counts here, but Katib would find nothing. {words[1]}"
                yield event_stream.event(
                    "finding", code="collector-misses", message=words[0], hint=hint
                )
        yield outcome | {"failure": failure}


def as_the_code_printed(line: str) -> str | None:
    """Katib's sidecar repeats the code's lines behind a prefix. None for one of its own."""
    if prefix := _OF_THE_SIDECAR.match(line):
        return line[prefix.end() :] if prefix[1] == "main" else None
    return None if line.startswith("metric_logs:") else line


def _name_of(folder: str, tag: str) -> str:
    """As Keras would print it."""
    is_validation = folder in ("validation", "val", "eval", "test")
    return f"{'val_' * is_validation}{tag.removeprefix('epoch_')}"
