"""`--resume`: a new search that begins with the trials of one that has ended."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..config.search import Search
from ..errors import Error
from ..monitor import live
from ..records.folder import RunFolder
from ..records.trials import SearchSnapshot
from ..runtime.bundle import Bundle, Program
from ..runtime.events import Event, Finding
from ..runtime.spaces import Point, Space
from ..search import folders
from ..views import wording
from .search_inputs import Inputs


@dataclass
class Resumed:
    """The search that has ended, and whose trials the new one inherits if their scores compare."""

    run: live.LiveRun
    state: SearchSnapshot
    findings: list[Finding] = field(default_factory=list)
    inherits: bool = True

    def compare(self, program: Program, parameters: Mapping[str, Any], inputs: Inputs) -> None:
        """Leave the earlier trials out if their code or data was other than the new trials'."""
        if self.state.best is None:
            return
        run = self.run
        bundle = Bundle.read(run.folder.bundle_file)
        earlier_program = bundle.load_program(run.home.blobs)
        changed = []
        if earlier_program.meaning() != program.meaning():
            changed.append("the code")
        if earlier_program.argv[1:] != program.argv[1:]:
            changed.append("the arguments")
        for name, earlier_value in run.record.parameters.items():
            if name in parameters and repr(parameters[name]) != repr(earlier_value):
                changed.append(f"`{name}`")
        has_digests = bundle.recipe.keys() == inputs.recipe.keys()
        if has_digests:
            changed += inputs.changed_since(bundle.recipe, self.state.finished or 0)
        if changed:
            self.inherits = False
            self.findings.append(_changed(run.name, list(dict.fromkeys(changed))))
        elif not has_digests and any(inputs.recipe.values()):
            self.findings.append(_not_compared(run.name))

    def continued_by(self, search: Search, *, has_budget: bool) -> Search:
        """Return the new search, tied to this one. Raise if it has no trial left to run."""
        inherited = folders.inheritable(self.state) if self.inherits else []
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
        start = [*(search.start or ()), *self._points_to_start_from(search.space)]
        return dataclasses.replace(search, resumes=self.run.name, start=start or None)

    def _points_to_start_from(self, space: Space) -> Iterator[Point]:
        """Yield the best point if it has to be scored again, and those of the earlier `--start`."""
        points = list(self.state.search.start or ())
        if self.state.best and not self.inherits:
            points.insert(0, self.state.best.params)
        for point in points:
            is_within = all(space[name].holds(text) for name, text in point.items())
            if is_within and space.active(point) == point:
                yield point

    def events(self) -> Iterable[Event]:
        """Return the events that add the inherited trials to the new search."""
        return folders.inherited_events(self.state) if self.inherits else ()

    def copy_trials(self, folder: RunFolder) -> None:
        """Copy the folders of the inherited trials into that of the new search."""
        if self.inherits:
            folders.inherit(folder, self.run.folder, self.state)


def _changed(earlier: str, names: list[str]) -> Finding:
    message = (
        f"Since {earlier}, {wording.listed(names, 5)} changed, so its scores do not compare with "
        "new ones. Its trials are left out, and its best point is tried again first."
    )
    hint = (
        f"To keep them, undo the change and `--resume {earlier}`. A search changes the values that "
        "its cell changes, such as a model that it trains: create those in the cell."
    )
    return Finding("code-changed", message, hint)


def _not_compared(earlier: str) -> Finding:
    message = f"{earlier} has no record of its data and functions, so they cannot be compared."
    hint = "If any of them has changed since, leave `--resume` out."
    return Finding("inputs-not-compared", message, hint)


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
