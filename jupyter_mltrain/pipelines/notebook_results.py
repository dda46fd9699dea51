"""Remembers what pipelines have put in a notebook, so that none starts from its own results."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ..capture.history import cells_run
from ..capture.interface import assigned_in

_NAME_IN_NAMESPACE = "__mltrain_results__"  # there, `%reset` clears them too
_ABSENT = object()


@dataclass
class _Result:
    """A value that a pipeline has put in the notebook."""

    value: Any  # `_ABSENT` if it has deleted the name
    replaced: Any  # what the name had before, or `_ABSENT`
    step: str  # the title of the step that made it
    run: str
    cell_count: int  # how many cells had been run by then


class NotebookResults:
    """The results that one notebook still has as its pipelines left them."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._results: dict[str, _Result] = namespace.setdefault(_NAME_IN_NAMESPACE, {})

    def note(self, steps: dict[str, str], run: str, before: dict[str, Any]) -> None:
        """Note the variables that a pipeline has just assigned or deleted, each with its step.

        `before` is what `namespace_without` gave before that.
        """
        cell_count = len(cells_run())
        for name, step in steps.items():
            value = self._namespace.get(name, _ABSENT)
            self._results[name] = _Result(value, before.get(name, _ABSENT), step, run, cell_count)

    def namespace_without(self) -> dict[str, Any]:
        """Return the namespace as it would be if no pipeline had put its results in it.

        Without this, a step such as `x = x / 16` would start from its own result each time.
        """
        seen = dict(self._namespace)
        for name, result in list(self._results.items()):
            is_same_object = seen.get(name, _ABSENT) is result.value
            # Equal small values are one object, and a value may have been changed in place.
            if is_same_object and not _is_assigned(name, cells_run()[result.cell_count :]):
                _undo(seen, name, result)
            else:
                del self._results[name]
        return seen

    def withdraw(
        self, steps: Collection[str], assigned: Collection[str], renewed: Collection[str]
    ) -> dict[str, str]:
        """Undo the results that a new run has not renewed, and return the run that made each.

        Its steps may assign the names in `assigned`, and those in `steps` have not succeeded.
        """
        withdrawn = {}
        for name, result in list(self._results.items()):
            if name not in renewed and (result.step in steps or name in assigned):
                _undo(self._namespace, name, self._results.pop(name))
                if result.value is not _ABSENT:
                    withdrawn[name] = result.run
        return withdrawn


def _undo(namespace: dict[str, Any], name: str, result: _Result) -> None:
    if result.replaced is _ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = result.replaced


def _is_assigned(name: str, cells: list[str]) -> bool:
    return any(name in assigned_in(cell) for cell in cells if name in cell)
