"""Carries out a pipeline. All that it knows is in its snapshot, so another recorder can go on."""

from __future__ import annotations

import collections
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..backends.runners import StepRunner
from ..errors import describe
from ..records import children
from ..records.children import ChildRun, Follower
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.plans import PipelinePlan
from ..records.snapshot import Snapshot
from ..records.steps import Node, PipelineSnapshot, last_metrics
from ..records.trials import SearchSnapshot
from ..runtime import events
from ..runtime.events import UNSET, Event, Finding, Outcome, Status
from ..views import wording
from .scheduler import Scheduler

_MOST_FOLLOWED = 64  # where something else decides how many run
_METRICS_SECONDS = 1.0  # between two reports of a running step's metrics
_CODES_LEFT_TO_A_SEARCH = ("space-covered", "goal-reached")  # its own view has them


class PipelineExecution:
    """Starts the steps that are due, keeps their nodes up to date, and ends the pipeline."""

    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        record: Record,
        state: PipelineSnapshot,
        step_runner: StepRunner,
        follow: Callable[[RunFolder], ChildRun],
    ) -> None:
        self.outlives_recorder = step_runner.outlives_recorder
        self._folder = folder
        self._state = state
        self._runner = step_runner
        self._at_once = PipelinePlan.of(record.plan).at_once
        self._scheduler = Scheduler(home, folder, record, state)
        self._follower = Follower(folder.step, follow)
        self._outcome: Outcome | None = None
        self._has_new_status = True  # of any node, since the scheduler last looked
        self._metrics_due: dict[str, float] = {}  # when each node may next report them

    def observe(self, event: Event) -> None:
        if isinstance(event, events.OutcomeDecided) and self._outcome is None:
            self._outcome = event.outcome
        if isinstance(event, events.NodeChanged) and event.status is not UNSET:
            self._has_new_status = True
        self._runner.observe(event)

    def read(self) -> Iterator[tuple[str, bytes]]:
        return iter(())

    def advance(self) -> Iterator[Event]:
        yield from self._catch_up()
        if self._outcome or not self._runner.is_ready or self._folder.stop_file.exists():
            return
        yield from self._scheduler.stop_as_asked(self._follower.ask_to_stop)
        if self._has_new_status:
            self._has_new_status = False
            self._scheduler.may_reuse = self._runner.starts_steps
            yield from self._scheduler.advance()
            yield from self._start_due_nodes()
            yield from self._scheduler.last_events()

    def halt(self) -> Iterator[Event]:
        runner = self._runner
        while not self._outcome and self._folder.path.exists():
            runner.close()
            if runner.is_closed:
                for node in self._active_nodes():
                    self._follower.ask_to_stop(node.key)
            yield from self._catch_up()
            if runner.is_closed and not (runner.is_ready and self._active_nodes()):
                break
            time.sleep(children.POLL_SECONDS)
        if not self.outlives_recorder:
            self._follower.wait()

    def release(self) -> None:
        self._runner.release(self._outcome)

    def _active_nodes(self) -> list[Node]:
        """Return the nodes that have a run, and have not ended."""
        nodes = self._state.nodes.values()
        return [node for node in nodes if node.has_run and not node.status.is_final]

    def _catch_up(self) -> Iterator[Event]:
        """Record what the step runner and the steps have to tell."""
        yield from self._runner.advance()
        if self._runner.is_ready and self._has_new_status:
            for node in self._active_nodes():  # an earlier recorder may have started some
                self._follower.follow(node.key)
        yield from self._follower.poll(
            self._relay, self._give_up, outlives_recorder=self.outlives_recorder
        )
        blocking = list(self._runner.blocking_findings)
        for of_node in self._follower.blocking_findings.values():
            blocking += of_node
        blocking = blocking[: wording.MOST_LISTED]
        if blocking != self._state.blocking_findings:
            yield events.BlockingFindingsChanged(blocking)

    def _start_due_nodes(self) -> Iterator[Event]:
        """Start what is due, within the limits of the pipeline and of each step."""
        limit = self._at_once if self._runner.starts_steps else _MOST_FOLLOWED
        active = collections.Counter(node.parent or node.key for node in self._active_nodes())
        for key, due in list(self._scheduler.due.items()):
            step_limit = due.step.at_once or _MOST_FOLLOWED
            if active.total() >= limit or active[due.step.key] >= step_limit:
                yield from self._state.nodes[key].changed(reason="Waiting for its turn")
            else:
                active[due.step.key] += 1
                yield from self._scheduler.start(key, self._runner.plan_for(key, due.work.plan))
                self._follower.follow(key)

    def _relay(self, key: str, child: ChildRun) -> Iterator[Event]:
        """Bring a node up to date with its run, and remember its result if it has succeeded."""
        node = self._state.nodes[key]
        with child.news() as run:
            if run is None:
                return
            updated = replace(
                node,
                status=run.status,
                reason=wording.activity(run),
                failure=run.failure,
                started=run.started,
                finished=run.finished,
                metrics=self._metrics_to_report(node, run),
                best=run.best.key if isinstance(run, SearchSnapshot) and run.best else None,
            )
            finding_events = [*self._new_findings(node, run), *self._repeated_findings(node, run)]
            blocking = [self._about(node, finding) for finding in run.blocking_findings]
            self._follower.blocking_findings[key] = blocking
        if updated.status is Status.SUCCEEDED:
            try:
                updated = replace(updated, **self._scheduler.results(updated))
                self._scheduler.remember(updated)
            except (OSError, ValueError, KeyError) as error:
                yield from self._give_up(key, error)
                return
        yield from finding_events + node.changed(**vars(updated))
        if node.status.is_final:
            self._follower.forget(key)

    def _metrics_to_report(self, node: Node, run: Snapshot) -> dict[str, float]:
        """Return a node's latest metrics, or those that it has if they have only just changed."""
        metrics = last_metrics(run)
        is_due = time.monotonic() > self._metrics_due.get(node.key, 0)
        if not (is_due or run.status.is_final or metrics.keys() != node.metrics.keys()):
            return node.metrics
        self._metrics_due[node.key] = time.monotonic() + _METRICS_SECONDS
        return metrics

    def _give_up(self, key: str, error: BaseException) -> Iterator[Event]:
        """Fail a node whose recording has failed, or whose results cannot be read."""
        traceback.print_exception(error)
        failure = children.lost(self._folder, describe(error))
        self._follower.forget(key)
        yield from self._state.nodes[key].changed(
            status=Status.FAILED, finished=time.time(), reason=failure.message, failure=failure
        )

    def _new_findings(self, node: Node, run: Snapshot) -> Iterator[Event]:
        """Pass a node's findings on. Of a step's items, the first with each code stands for all."""
        known = self._state.findings
        for finding in run.findings:
            if finding in run.blocking_findings or wording.is_fatal(run, finding):
                continue  # these are shown in other ways
            if finding.code in _CODES_LEFT_TO_A_SEARCH:
                continue
            if node.parent and any(other.code == finding.code for other in known):
                continue
            about_node = self._about(node, finding)
            if about_node not in known:
                yield events.FindingAdded(about_node)

    def _repeated_findings(self, node: Node, run: Snapshot) -> Iterator[Event]:
        """Withdraw the findings that a node's failure quotes, such as a trial's error."""
        prefix = self._prefix(node)
        for finding in self._state.findings:
            own = replace(finding, message=finding.message.removeprefix(prefix))
            is_passed_on = own != finding and finding not in self._state.blocking_findings
            if is_passed_on and run.failure and run.failure.quotes(own):
                yield events.FindingWithdrawn(finding)

    def _prefix(self, node: Node) -> str:
        return f"In `{self._state.label_of(node)}`: "

    def _about(self, node: Node, finding: Finding) -> Finding:
        """Return a node's finding as its pipeline shows it."""
        return replace(finding, message=self._prefix(node) + finding.message)
