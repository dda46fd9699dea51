"""Makes a table of runs: its columns, its filter, its order and its form as text."""

from __future__ import annotations

import datetime
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ..records.disk import size_text
from . import table, trial_filter, wording
from .run_rows import RunRow
from .trial_filter import Condition, Filter, Searchable

TIME_COLUMNS = ("created", "started", "finished")
FIXED_COLUMNS = (
    *("name", "job", "kind", "status", "tags", "description", "engine"),
    *TIME_COLUMNS,
    *("seconds", "age", "size"),
)

_ALWAYS_SHOWN = ("name", "job", "status", "tags", "engine", "created", "seconds", "age", "size")
_LONGEST_CELL = 40


class RunTable:
    """Runs with a column for each of their parameters and metrics, and blanks for the others'."""

    def __init__(self, rows: list[RunRow]) -> None:
        self.rows = sorted(rows, key=lambda row: row.summary.created, reverse=True)
        self.note = ""  # why a filter has left no row
        now = time.time()
        self.groups: dict[str, str] = {}  # "params" or "metrics", for each column that is not fixed
        self._cells = {row.summary.name: self._make_cells(row, now) for row in self.rows}
        self.columns = [*FIXED_COLUMNS, *self.groups]
        self.asked_for: list[str] = []  # the columns that the filter and the order name

    def cells(self, row: RunRow) -> dict[str, Any]:
        """Return a run's values by column. Its times are Unix times."""
        return self._cells[row.summary.name]

    def keep(self, words: str) -> None:
        """Drop the rows that do not pass a filter."""
        if not self.rows:  # so no column is known
            return
        seen = [self._searchable(row) for row in self.rows]
        chosen = Filter(words, self.columns, seen)
        self.rows = [row for row, each in zip(self.rows, seen, strict=True) if chosen.passes(each)]
        self.asked_for += [term.column for term in chosen.terms if isinstance(term, Condition)]
        self.note = "" if self.rows else chosen.why_none()

    def sort(self, name: str | None, *, reverse: bool) -> None:
        """Sort from the lowest value, or else from the newest run. Blanks always come last."""
        if name is None or not self._cells:
            self.rows = self.rows[::-1] if reverse else self.rows
            return
        column = trial_filter.column_named(name, self.columns)
        self.asked_for.append(column)
        keyed = [(table.sort_key(self.cells(row).get(column)), row) for row in self.rows]
        keyed.sort(key=lambda pair: pair[0][1:], reverse=reverse)
        keyed.sort(key=lambda pair: pair[0][0])
        self.rows = [row for _, row in keyed]

    def as_text(self) -> list[tuple[str, ...]]:
        """Return a heading and rows for people to read, with the columns that were asked for."""
        extra = [name for name in dict.fromkeys(self.asked_for) if name not in _ALWAYS_SHOWN]
        if any(row.summary.tags for row in self.rows):
            extra.insert(0, "tags")
        titles = [name.upper() if name in FIXED_COLUMNS else name for name in extra]
        heading = ("NAME", "STATUS", "CREATED", "TIME", "ENGINE", "REPLICAS", "SIZE", *titles)
        return [(*heading, "METRICS"), *(self._text_row(row, extra) for row in self.rows)]

    def _make_cells(self, row: RunRow, now: float) -> dict[str, Any]:
        """Return a run's values. One whose name is taken has a prefix, as in `params.size`."""
        cells = _fixed_cells(row, now)
        parameters = with_fields(row.described["parameters"])
        for group, values in (("params", parameters), ("metrics", row.described["metrics"])):
            for name, value in values.items():
                column = f"{group}.{name}" if name in cells else name
                cells[column] = value
                self.groups.setdefault(column, group)
        return cells

    def _text_row(self, row: RunRow, extra: list[str]) -> tuple[str, ...]:
        summary = row.summary
        assert summary.status
        cells = self.cells(row)
        return (
            summary.name,
            wording.status(summary.status),
            _shown("created", summary.created),
            wording.duration(cells["seconds"]),
            summary.engine,
            "" if row.replicas is None else str(row.replicas),
            "" if summary.size is None else size_text(summary.size),
            *(_shown(name, cells.get(name)) for name in extra),
            row.main_metrics,
        )

    def _searchable(self, row: RunRow) -> Searchable:
        summary = row.summary
        described = row.described
        cells = self.cells(row)
        words = [summary.name, cells["status"], *summary.tags, described["description"] or ""]
        words += [value for value in described["parameters"].values() if isinstance(value, str)]
        if described["failure"]:
            words.append(described["failure"]["message"])
        return Searchable(_Fields(cells), " ".join(words).lower())


class _Fields(Mapping[str, str]):
    """A run's values as the filter sees them. Only those that it asks for are made into text."""

    def __init__(self, cells: dict[str, Any]) -> None:
        self._cells = cells

    def __getitem__(self, column: str) -> str:
        value = self._cells[column]
        if value is None and column in FIXED_COLUMNS:  # for a parameter, None is a value
            raise KeyError(column)
        if column in TIME_COLUMNS:
            return _local_time(value, "T", "seconds")
        return trial_filter.joined(value) if column == "tags" else str(value)

    def __iter__(self) -> Iterator[str]:
        return (column for column in self._cells if column in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def with_fields(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values, with the fields of each dict under dotted names such as `config.lr`."""
    found = {}
    for name, value in values.items():
        found[f"{prefix}{name}"] = value
        if isinstance(value, dict):
            found |= with_fields(value, f"{prefix}{name}.")
    return found


def _fixed_cells(row: RunRow, now: float) -> dict[str, Any]:
    summary = row.summary
    described = row.described
    return {
        "name": summary.name,
        "job": summary.job,
        "kind": described["kind"],
        "status": str(summary.status or "Damaged"),
        "tags": summary.tags,
        "description": described["description"],
        "engine": summary.engine,
        "created": summary.created,
        "started": row.started,
        "finished": summary.finished,
        "seconds": max((summary.finished or now) - summary.created, 0),
        "age": now - summary.created,
        "size": summary.size,
    }


def _shown(column: str, value: Any) -> str:
    if value is None:
        return ""
    if column in TIME_COLUMNS:
        return _local_time(value, " ", "minutes")
    if column == "tags":
        return ",".join(value)
    if isinstance(value, float):
        return wording.number(value)
    return wording.shortened(str(value), _LONGEST_CELL)


def _local_time(seconds: float, separator: str, precision: str) -> str:
    return datetime.datetime.fromtimestamp(seconds).isoformat(separator, precision)
