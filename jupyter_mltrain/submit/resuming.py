"""`--resume`: a new search that begins with the trials of one that has ended."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..config.search import Search
from ..errors import Error
from ..monitor import live
from ..records.folder import RunFolder
from ..records.trials import SearchSnapshot
from ..runtime.bundle import Bundle, Program
from ..runtime.events import Event, Finding
from ..search import folders
from ..views import wording


@dataclass
class Resumed:
    """The search that has ended, and whose trials the new one inherits."""

    run: live.LiveRun
    state: SearchSnapshot

    def continued_by(self, search: Search, *, has_budget: bool) -> Search:
        """Return the new search, tied to this one. Raise if it has no trial left to run."""
        inherited = folders.inheritable(self.state)
        count = len(inherited)
        if search.algorithm == "grid" and not has_budget:
            off_the_grid = sum(not search.space.holds(trial.params) for trial in inherited)
            search = dataclasses.replace(search, trials=(search.space.size or 0) + off_the_grid)
        if search.trials <= count:
            message = f"{self.run.name} has {wording.counted(count, 'trial')} already."
            hint = (
                f"`--trials` counts those too: for {search.trials} more, give "
                f"`--trials {count + search.trials}`."
            )
            raise Error("cannot-resume", message, hint)
        return dataclasses.replace(search, resumes=self.run.name)

    def findings(self, program: Program, parameters: Mapping[str, Any]) -> list[Finding]:
        """Warn if the code or a parameter has changed since the earlier search.

        Other values are not compared, as a new kernel seldom makes the same bytes.
        """
        run = self.run
        earlier_program = Bundle.read(run.folder.bundle_file).load_program(run.home.blobs)
        changed = []
        if earlier_program.meaning() != program.meaning():
            changed.append("the code")
        for name, earlier_value in run.record.parameters.items():
            if name in parameters and repr(parameters[name]) != repr(earlier_value):
                changed.append(f"`{name}`")
        if not (changed and self.state.best):
            return []
        message = (
            f"Since {run.name}, {wording.listed(changed, 5)} changed, so its scores "
            "may not compare with the new ones."
        )
        hint = "If the best is one of its trials, check it. Without `--resume`, all are new."
        return [Finding("code-changed", message, hint)]

    def events(self) -> Iterator[Event]:
        """Yield the events that add the inherited trials to the new search."""
        return folders.inherited_events(self.state)

    def copy_trials(self, folder: RunFolder) -> None:
        """Copy the folders of the inherited trials into that of the new search."""
        folders.inherit(folder, self.run.folder, self.state)


def find(name: str) -> Resumed:
    """Return the search of that name, or raise if it cannot be resumed."""
    run = live.find(name)
    state = run.snapshot()
    if not isinstance(state, SearchSnapshot):
        hint = "`mltrain list` shows the runs. Name the search in full."
        raise Error("cannot-resume", f"{run.name} is not a search.", hint)
    if not run.started_here:  # its trials' outputs would pass for this home folder's own
        message = f"{run.name} was not started from this home folder."
        raise Error("cannot-resume", message, "Resume it where it was started.")
    if not state.status.is_final:
        hint = f"Wait for it with `%mltrain attach {run.name}`, or stop it first."
        raise Error("cannot-resume", f"{run.name} is still going.", hint)
    return Resumed(run, state)
