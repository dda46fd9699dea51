"""Carries out a pipeline. All that it knows is in its snapshot, so another recorder can go on."""

from __future__ import annotations

import collections
import contextlib
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

from ..backends.runners import StepRunner
from ..errors import describe
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.snapshot import Failure, Finding, Snapshot, Status
from ..records.steps import Node, PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime import event_stream
from ..search.following import Followed
from ..views import wording
from .scheduler import Events, Scheduler

_MOST_FOLLOWED = 64  # where something else decides how many run
_OF_A_SEARCH = ("space-covered", "goal-reached")  # its own view has them


class PipelineExecution:
    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        record: Record,
        state: PipelineSnapshot,
        step_runner: StepRunner,
        follow: Callable[[RunFolder], Followed],
    ) -> None:
        self._folder, self._state, self._step_runner, self._follow = (
            folder,
            state,
            step_runner,
            follow,
        )
        self._at_once = record.plan["at_once"]
        self._progress = Scheduler(home, folder, record, state)
        self.outlives_recorder = step_runner.outlives_recorder
        self._followed: dict[str, Followed] = {}
        self._blocking_findings: dict[str, list[Finding]] = {}  # by node
        self._outcome: event_stream.Event | None = None
        self._has_changed = True

    def observe(self, event: event_stream.Event) -> None:
        if event["type"] == "verdict":
            self._outcome = self._outcome or event
        self._has_changed |= event["type"] == "node" and "status" in event
        self._step_runner.observe(event)

    def read(self) -> Iterator[tuple[str, bytes]]:
        return iter(())

    def advance(self) -> Events:
        yield from self._tend()
        if self._outcome or not self._step_runner.is_ready or self._folder.stop_file.exists():
            return
        if self._has_changed:
            self._has_changed, self._progress.may_reuse = False, self._step_runner.starts_steps
            yield from self._progress.settle()
            yield from self._start_what_is_due()
            yield from self._progress.outcome()

    def halt(self) -> Events:
        while not self._outcome and self._folder.path.exists():
            self._step_runner.close()
            for node in self._going() if self._step_runner.is_closed else ():
                with contextlib.suppress(FileNotFoundError):  # it has been deleted
                    if not (folder := self._folder.step(node.key)).stop_file.exists():
                        folder.ask_to_stop()
            yield from self._tend()
            if self._step_runner.is_closed and not (self._step_runner.is_ready and self._going()):
                break
            time.sleep(0.02)
        while not (self.outlives_recorder or all(f.is_done for f in self._followed.values())):
            time.sleep(0.02)

    def release(self) -> None:
        self._step_runner.release(self._outcome)

    def _going(self) -> list[Node]:
        return [n for n in self._state.nodes.values() if n.has_run and not n.status.is_final]

    def _tend(self) -> Events:
        yield from self._step_runner.advance()
        if self._step_runner.is_ready and self._has_changed:  # also those of an earlier recorder
            for node in self._going():
                self._start_following(node.key)
        for key, followed in list(self._followed.items()):
            if (error := followed.error) is None:
                yield from self._relay(self._state.nodes[key], followed)
            elif self.outlives_recorder and getattr(error, "code", "") != "damaged-run":
                raise error  # the next recorder may do better
            else:
                yield from self._give_up(self._state.nodes[key], error)
        found = [
            *self._step_runner.blocking_findings,
            *(f for own in self._blocking_findings.values() for f in own),
        ]
        if (found := found[: wording.MOST_LISTED]) != self._state.blocking_findings:
            yield event_stream.event("obstacles", findings=[asdict(finding) for finding in found])

    def _start_following(self, key: str) -> None:
        if key not in self._followed:
            self._followed[key] = self._follow(self._folder.step(key))

    def _start_what_is_due(self) -> Events:
        nodes, is_ours = self._state.nodes, self._step_runner.starts_steps
        going = collections.Counter(node.parent or node.key for node in self._going())
        for key, due in list(self._progress.due.items()):
            is_full = going.total() >= (self._at_once if is_ours else _MOST_FOLLOWED)
            if is_full or going[due.step.key] >= (due.step.at_once or _MOST_FOLLOWED):
                yield from nodes[key].changed(reason="Waiting for its turn")
            else:
                going[due.step.key] += 1
                yield from self._progress.begin(key, self._step_runner.plan_for(key))
                self._start_following(key)

    def _relay(self, node: Node, followed: Followed) -> Events:
        with followed.news() as run:
            if run is None:
                return
            now = replace(node, status=run.status, reason=wording.doing(run), failure=run.failure)
            now.started, now.finished = run.started, run.finished
            now.best = run.best.key if isinstance(run, SearchSnapshot) and run.best else None
            events = list(self._findings(node, run))
            self._blocking_findings[node.key] = [
                self._about(node, finding) for finding in run.blocking_findings
            ]
        if now.status is Status.SUCCEEDED:
            try:
                now.outputs = self._progress.outputs(now)
                self._progress.remember(now)
            except (OSError, ValueError, KeyError) as error:
                yield from self._give_up(node, error)
                return
        yield from (*events, *node.changed(**vars(now)))
        if node.status.is_final:
            self._forget(node)

    def _give_up(self, node: Node, error: BaseException) -> Events:
        traceback.print_exception(error)
        message = f"It could not be followed: {describe(error)}"
        failure = Failure("recorder-failed", message, f"See {self._folder.recorder_log}.")
        self._forget(node)
        ending = {"status": Status.FAILED, "finished": time.time()}
        yield from node.changed(**ending, reason=message, failure=failure)

    def _forget(self, node: Node) -> None:
        self._followed.pop(node.key, None)
        self._blocking_findings.pop(node.key, None)

    def _findings(self, node: Node, run: Snapshot) -> Events:
        """Of a step's items, the first with each kind stands for all."""
        for finding in run.findings:
            is_told = finding in run.blocking_findings or wording.is_fatal(run, finding)
            is_told |= bool(node.parent) and any(
                f.code == finding.code for f in self._state.findings
            )
            own = self._about(node, finding)
            if not (is_told or own in self._state.findings or finding.code in _OF_A_SEARCH):
                yield event_stream.event("finding", **asdict(own))

    def _about(self, node: Node, finding: Finding) -> Finding:
        return replace(finding, message=f"In `{self._state.label_of(node)}`: {finding.message}")
