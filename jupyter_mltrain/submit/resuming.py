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
    live: live.LiveRun
    state: SearchSnapshot

    def continued_by(self, search: Search, *, has_budget: bool) -> Search:
        kept = folders.inheritable(self.state)
        name, count = self.live.name, len(kept)
        if search.algorithm == "grid" and not has_budget:
            outside = sum(not search.space.holds(trial.params) for trial in kept)
            search = dataclasses.replace(search, trials=(search.space.size or 0) + outside)
        if search.trials <= count:
            message = f"{name} has {wording.counted(count, 'trial')} already."
            hint = f"`--trials` counts those too: for {search.trials} more, give "
            raise Error("cannot-resume", message, f"{hint}`--trials {count + search.trials}`.")
        return dataclasses.replace(search, resumes=name)

    def findings(self, program: Program, parameters: Mapping[str, Any]) -> Iterator[Finding]:
        """Other values are not compared, as a new kernel seldom makes the same bytes."""
        run, earlier = self.live, self.live.record.parameters
        before = Bundle.read(run.folder.bundle_file).load_program(run.home.blobs)
        changed = ["the code"] * (before.meaning() != program.meaning())
        shared = (name for name in earlier if name in parameters)
        changed += [f"`{name}`" for name in shared if repr(parameters[name]) != repr(earlier[name])]
        if changed and self.state.best:
            yield Finding(
                code="code-changed",
                message=f"Since {run.name}, {wording.listed(changed, 5)} changed, so its scores "
                "may not compare with the new ones.",
                hint="If the best is one of its trials, check it. Without `--resume`, all are new.",
            )

    def events(self) -> Iterator[Event]:
        return folders.inherited_events(self.state)

    def copy_trials(self, folder: RunFolder) -> None:
        folders.inherit(folder, self.live.folder, self.state)


def find(name: str) -> Resumed:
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
