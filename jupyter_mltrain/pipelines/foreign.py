"""Follows a pipeline that something else made. Its step runner tells all but the steps' logs."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..backends.runners import StepRunner
from ..records.children import ChildRun, Follower
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.plans import Work
from ..records.steps import PipelineSnapshot
from ..runtime.events import Event, OutcomeDecided
from . import folders

_MOST_FOLLOWED = 32


class ForeignPipelineExecution:
    """Gives each step that starts a run of its own, which collects its log."""

    outlives_recorder = True

    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        record: Record,
        state: PipelineSnapshot,
        step_runner: StepRunner,
        follow: Callable[[RunFolder], ChildRun],
    ) -> None:
        self._home = home
        self._folder = folder
        self._record = record
        self._state = state
        self._runner = step_runner
        self._follower = Follower(folder.step, follow)

    def observe(self, event: Event) -> None:
        self._runner.observe(event)

    def read(self) -> Iterator[tuple[str, bytes]]:
        return iter(())

    def advance(self) -> Iterator[Event]:
        yield from self._runner.advance()
        if not self._runner.is_ready:
            return
        followed = self._follower.children
        for child in followed.values():
            if child.error:
                raise child.error
        unfinished = self._follower.unfinished()
        new_nodes = [node for node in self._state.steps if node.origin and node.key not in followed]
        room = max(_MOST_FOLLOWED - len(unfinished), 0)
        for node in new_nodes[:room]:
            if not node.has_run:
                self._create_folder(node.key)
                yield from node.changed(has_run=True)
            self._follower.follow(node.key)
        if self._runner.outcome and not unfinished and not new_nodes:
            yield OutcomeDecided(self._runner.outcome)

    def halt(self) -> Iterator[Event]:
        while self._folder.stop_file.exists() and not self._runner.is_closed:
            self._runner.close()
            yield from self._runner.advance()
        for key in self._follower.unfinished():
            self._follower.ask_to_stop(key)
        self._follower.wait()

    def release(self) -> None:
        self._runner.release(None)

    def _create_folder(self, key: str) -> None:
        plan = self._runner.plan_for(key, self._record.plan)
        work = Work(kind="job", options={}, parameters={}, plan=plan)
        folders.create(self._home, self._folder.step(key), self._record, work, bundle=None)
