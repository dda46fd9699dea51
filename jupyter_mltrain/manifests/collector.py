"""Models what Katib's metrics collector reads, in order to tell what it will miss."""

from __future__ import annotations

import contextlib
import functools
import json
import posixpath
from dataclasses import dataclass, field
from typing import Any

from .document import Node

STDOUT = "StdOut"
FILE = "File"
EVENTS = "TensorFlowEvent"
DEFAULT_FILTER = r"([\w|-]+)\s*=\s*([+-]?\d*(\.\d+)?([Ee][+-]?\d+)?)"
BOTH_FORMS_FILTER = r"([\w/.-]+)\s*[:=]\s*([+-]?\d+(?:\.\d+)?(?:[Ee][+-]?\d+)?)"
_DEFAULT_PATHS = {FILE: "/var/log/katib/metrics.log", EVENTS: "/var/log/katib/tfevent"}


@dataclass(frozen=True)
class Collector:
    """The metrics collector of a Katib Experiment."""

    kind: str
    metrics: list[str]  # the objective is the first
    path: str = ""
    filters: list[str] = field(default_factory=list)
    is_json: bool = False

    @classmethod
    def of(cls, spec: Node) -> Collector:
        """Read the collector from an Experiment's `spec`."""
        kind = spec["metricsCollectorSpec"]["collector"]["kind"].text or STDOUT
        source = spec["metricsCollectorSpec"]["source"]
        objective = spec["objective"]
        metrics = [objective["objectiveMetricName"], *objective["additionalMetricNames"]]
        path = ""
        if kind in _DEFAULT_PATHS:
            path = posixpath.normpath(source["fileSystemPath"]["path"].text or _DEFAULT_PATHS[kind])
        return cls(
            kind=kind,
            metrics=[metric.text for metric in metrics],
            path=path,
            filters=[each.text for each in source["filter"]["metricsFormat"]],
            is_json=source["fileSystemPath"]["format"].text == "JSON",
        )

    @property
    def wraps_command(self) -> bool:
        """Return whether Katib runs the trial's command in a shell for this collector."""
        return self.kind in (STDOUT, FILE, EVENTS)

    @property
    def folder(self) -> str:
        """Return the folder at which Katib mounts a volume for the metrics."""
        return posixpath.dirname(self.path) if self.kind == FILE else self.path

    @property
    def reads(self) -> str:
        """Describe what it reads, in words that complete "The collector ..."."""
        lines = "what its filter matches" if self.filters else "only `name=value`"
        return {
            STDOUT: f"reads {lines}",
            FILE: f"reads {'JSON strings' if self.is_json else lines} in {self.path}",
            EVENTS: f"reads TensorBoard events in {self.path}",
        }.get(self.kind, f"is of the kind {self.kind}")

    def read(self, line: str) -> dict[str, float]:
        """Return the last value of each metric that it would take from a line."""
        return dict(self.matches(line))

    def matches(self, line: str) -> list[tuple[str, float]]:
        """Return every metric and value that it would take from a line, repeats included."""
        pairs = _json_pairs(line) if self.is_json else self._filtered_pairs(line)
        values = []
        for name, text in pairs:
            if name is not None and text is not None and name.strip() in self.metrics:
                with contextlib.suppress(ValueError):
                    values.append((name.strip(), float(text)))
        return values

    def _filtered_pairs(self, line: str) -> list[tuple[str | None, str | None]]:
        """Return the first two groups of each match. A filter that cannot be used has none."""
        pairs = []
        for pattern in self.filters or [DEFAULT_FILTER]:
            with contextlib.suppress(ValueError):
                pairs += [found.groups()[:2] for found in compiled(pattern).finditer(line)]
        return pairs

    def metrics_of_tag(self, folder: str, tag: str) -> list[str]:
        """Return the metrics that a TensorBoard tag from an event file in `folder` counts for.

        The metric `dir/name` takes the tags that start with `name`, in folders that end in `dir`.
        """
        matching = []
        for metric in self.metrics:
            metric_folder, name = posixpath.split(metric)
            if tag.startswith(name) and folder.endswith(metric_folder):
                matching.append(metric)
        return matching


def _json_pairs(line: str) -> list[tuple[str, str]]:
    """Return the fields of a JSON object whose values are strings, as Katib reads no others."""
    try:
        data = json.loads(line)
    except (ValueError, RecursionError):
        return []
    if not isinstance(data, dict):
        return []
    return [(name, value) for name, value in data.items() if isinstance(value, str)]


@functools.lru_cache(64)
def compiled(pattern: str) -> Any:
    """Compile a filter, or raise `ValueError`. RE2 has Go's syntax, and can never hang."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        result = re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0]
        if isinstance(reason, bytes):
            reason = reason.decode(errors="replace")
        raise ValueError(reason) from None
    if result.groups < 2:
        raise ValueError("it needs two groups, for the name and the value")
    return result


def in_a_shell(words: list[str]) -> list[str]:
    """Return a trial's command as Katib runs it: in a shell, joined by spaces and unquoted."""
    if is_shell_command(words):
        return [*words[:2], " ".join(words[2:])]
    return ["sh", "-c", " ".join(words)]


def is_shell_command(words: list[str]) -> bool:
    """Return whether Katib takes a command to start a shell of its own."""
    return words[:2] in (["sh", "-c"], ["bash", "-c"])
