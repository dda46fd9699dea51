"""Builds a page of the table of runs, as the browser is sent it."""

from __future__ import annotations

from typing import Any

from .browser import as_typed
from .model import RunColumn, RunTablePage, RunTableRow
from .run_rows import RunRow
from .run_table import RunTable


def of(table: RunTable, total: int, start: int, count: int) -> RunTablePage:
    """Return `count` rows from `start`, or the last ones if the table has become too short."""
    last_start = max(len(table.rows) - 1, 0) // count * count
    start = min(start, last_start)
    rows = [_row(table, row) for row in table.rows[start : start + count]]
    return RunTablePage(_columns(table), rows, start, len(table.rows), total, table.note)


def as_texts(values: dict[str, Any]) -> dict[str, str]:
    """Return values with all their digits. A dict is left out, as its fields stand for it."""
    return {name: as_typed(value) for name, value in values.items() if not _has_fields(value)}


def _row(table: RunTable, row: RunRow) -> RunTableRow:
    cells = table.cells(row)
    own = {name: value for name, value in cells.items() if name in table.groups}
    return RunTableRow(row.summary, cells["kind"], cells["seconds"], as_texts(own))


def _columns(table: RunTable) -> list[RunColumn]:
    """Return the columns in which the table's rows have values, those of its first rows first."""
    first_values: dict[str, Any] = {}
    varying = set()
    with_text = set()
    for row in table.rows:
        for name, value in table.cells(row).items():
            if first_values.setdefault(name, value) != value:
                varying.add(name)
            if isinstance(value, str):
                with_text.add(name)
    return [
        RunColumn(
            name, table.groups[name], name in varying, name in table.asked_for, name in with_text
        )
        for name, value in first_values.items()
        if name in table.groups and (name in varying or not _has_fields(value))
    ]


def _has_fields(value: Any) -> bool:
    return isinstance(value, dict) and bool(value)
