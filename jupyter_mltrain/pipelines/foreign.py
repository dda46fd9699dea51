"""Follows a pipeline that something else made. Its stage tells all but the steps' logs."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator

from ..backends.runners import StepRunner
from ..config.pipeline import Work
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.steps import PipelineSnapshot
from ..runtime import event_stream
from ..search.following import Followed
from . import folders

_MOST_FOLLOWED = 32


class WatchedPipeline:
    outlives_recorder = True

    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        record: Record,
        state: PipelineSnapshot,
        step_runner: StepRunner,
        follow: Callable[[RunFolder], Followed],
    ) -> None:
        self._home, self._folder, self._record = home, folder, record
        self._state, self._step_runner, self._follow = state, step_runner, follow
        self._followed: dict[str, Followed] = {}

    def observe(self, event: event_stream.Event) -> None:
        self._step_runner.observe(event)

    def read(self) -> Iterator[tuple[str, bytes]]:
        return iter(())

    def advance(self) -> Iterator[event_stream.Event]:
        yield from self._step_runner.advance()
        if not self._step_runner.is_ready:
            return
        for error in filter(None, (followed.error for followed in self._followed.values())):
            raise error
        going = sum(not followed.is_done for followed in self._followed.values())
        new = [n for n in self._state.steps if n.origin and n.key not in self._followed]
        for node in itertools.islice(new, max(_MOST_FOLLOWED - going, 0)):
            folder = self._folder.step(node.key)
            if not node.has_run:
                work = Work("job", {}, {}, self._record.plan | self._step_runner.plan_for(node.key))
                folders.create(self._home, folder, self._record, work, None)
                yield from node.changed(has_run=True)
            self._followed[node.key] = self._follow(folder)
        if self._step_runner.outcome and not (going or new):
            yield self._step_runner.outcome

    def halt(self) -> Iterator[event_stream.Event]:
        while self._folder.stop_file.exists() and not self._step_runner.is_closed:
            self._step_runner.close()
            yield from self._step_runner.advance()
        for key, followed in self._followed.items():
            if not followed.is_done and self._folder.path.exists():
                self._folder.step(key).ask_to_stop()
        while not all(followed.is_done for followed in self._followed.values()):
            time.sleep(0.02)

    def release(self) -> None:
        self._step_runner.release(None)
