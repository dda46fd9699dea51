"""Adds to a job's values the state that the notebook keeps outside its variables."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..runtime.events import Finding
from ..runtime.values.module_state import Attribute, Call, by_module
from ..runtime.values.pack import Packing
from . import local_modules, module_changes, setup
from .earlier_cells import History
from .local_modules import LocalModule


@dataclass
class ProcessState:
    """Says what travels beside the variables, and what does not."""

    imports: list[str]  # made for their side effects
    changes: dict[str, Attribute | Call]  # by the names that they are packed under
    left_behind: list[dict[str, str]]  # see values.left_behind
    findings: list[Finding]

    def named_values(self) -> list[tuple[str, Any]]:
        """Return the changes' values by name, as one may be a secret."""
        return [pair for change in self.changes.values() for pair in change.named_values()]


def add_to(
    packing: Packing, history: History, words: set[str], modules: Mapping[str, LocalModule]
) -> ProcessState:
    """Pack what earlier cells have set up for code with these words and local modules."""
    imported = {each.imported.partition(".")[0] for each in history.imports}
    local = {name for name in imported if local_modules.is_local_package(name)}
    used = words | {name.partition(".")[0] for name in modules}
    found = setup.find(history, used, local)
    findings = list(found.findings.values())
    left_behind = list(found.left_behind.values())

    changes = dict(found.changes)
    for title in list(changes):
        if packing.add_together({title: changes[title]}):
            del changes[title]
            left_behind.append(found.lines[title])
            findings.append(setup.finding_for(found.lines[title]))
    for name, attributes in _changes_by_module(packing, history, modules).items():
        if problems := packing.add_together(attributes):
            findings.append(_module_left_behind(name, problems))
        else:
            changes |= attributes
    return ProcessState(found.imports, changes, left_behind, findings)


def _changes_by_module(
    packing: Packing, history: History, modules: Mapping[str, LocalModule]
) -> dict[str, dict[str, Attribute]]:
    if not modules.keys() & sys.modules.keys():
        return {}
    sent = packing.held_ids()
    return by_module(module_changes.find(modules, history, sent).values())


def _module_left_behind(name: str, problems: dict[str, str]) -> Finding:
    return Finding(
        "setup-left-behind",
        f"The job imports `{name}` without the changes that the notebook has made to it, because "
        f"`{min(problems)}` cannot be sent to the job.",
        "If the code relies on those changes, repeat them at the top of the cell.",
    )
