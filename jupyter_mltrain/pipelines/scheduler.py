"""Decides what follows from the steps that have ended: which are skipped, reused, or due to run.

Each event that is yielded here has to be applied to the state before the next is asked for.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..records.folder import EventReader, Record, RunFolder
from ..records.home import Home
from ..records.plans import Plan, StepPlan, Work
from ..records.steps import CONDITION, Node, PipelineSnapshot, kind_of, last_metrics, upstream
from ..runtime import events
from ..runtime.bundle import Bundle
from ..runtime.events import Event, Failure, Outcome, Status
from ..views import browser, wording
from . import cache, findings, folders
from .inputs import InputResolver

_UNCHANGED = "its code, its options and what it reads are unchanged"


@dataclass
class Due:
    """A step, a condition or an item that has to run."""

    step: StepPlan
    work: Work
    bundle: Bundle | None  # None in a run that was started elsewhere


class Scheduler:
    """Takes the nodes of one pipeline as far as they can go without running anything."""

    def __init__(
        self, home: Home, folder: RunFolder, record: Record, state: PipelineSnapshot
    ) -> None:
        self.input_resolver = InputResolver(home, folder, state)
        self.due: dict[str, Due] = {}  # by node
        self.may_reuse = True  # until Argo has been given the steps
        self._home = home
        self._folder = folder
        self._record = record
        self._state = state
        self._steps = {step.key: step for step in record.steps}
        self._is_started_here = home.started_here(record)

    def advance(self) -> Iterator[Event]:
        """Skip and reuse what can be, and add what has to run to `due`."""
        for step in self._record.steps:
            node = self._state.nodes[step.key]
            if not node.status.is_final:
                yield from self._advance_step(step, node)

    def start(self, key: str, plan: Plan) -> Iterator[Event]:
        """Give a node that is due its folder, with the plan that its step runner has made."""
        due = self.due.pop(key)
        folder = self._folder.step(key)
        work = replace(due.work, plan=plan)
        with self._home.adding():
            if due.bundle:
                self.input_resolver.share_blobs(due.bundle, due.step)
            folders.create(self._home, folder, self._record, work, due.bundle)
        yield from self._state.nodes[key].changed(has_run=True, origin=folder.name, reason="")

    def stop_as_asked(self, ask_to_stop: Callable[[str], None]) -> Iterator[Event]:
        """Carry out the requests to stop a step or an item that has no run of its own."""
        for key in folders.asked_to_stop(self._folder):
            node = self._state.nodes[key]
            if node.status.is_final:
                continue
            parts = [part for part in self._state.nodes.values() if part.parent == key]
            for part in [part for part in parts if not part.status.is_final] or [node]:
                if part.has_run:
                    ask_to_stop(part.key)
                elif not self._state.items_of(part):  # or else they are summed up
                    self.due.pop(part.key, None)
                    yield from part.changed(status=Status.STOPPED, reason="")

    def results(self, node: Node) -> dict[str, Any]:
        """Return the fields of a node that say what it has left, once it has succeeded."""
        manifest = self.input_resolver.manifest(node)  # that of a scheduled job has only the names
        summaries = manifest.get("summaries") or dict.fromkeys(manifest["names"], "")
        defined = self._steps[node.parent or node.key].definitions
        return {
            "outputs": {name: text for name, text in summaries.items() if name not in defined},
            "definitions": [name for name in summaries if name in defined],
            "deleted": manifest["deleted"],
        }

    def remember(self, node: Node) -> None:
        """Put a node that has succeeded in the step cache, unless a schedule has run it."""
        if self._is_started_here and not self._record.schedule:
            folder = self._folder.step(node.key)
            recipe = Bundle.read(folder.bundle_file).recipe
            cache.Cache(self._home, recipe).remember(folder, node)

    def last_events(self) -> Iterator[Event]:
        """Yield the last findings and then the outcome, or nothing until every step has ended."""
        state = self._state
        if not all(node.status.is_final for node in state.steps):
            return
        in_order_of_ending = sorted(state.steps, key=lambda node: node.finished or 0)
        failures = [_step_failure(n, n.failure) for n in in_order_of_ending if n.failure]
        steps = self._record.steps
        yield from map(events.FindingAdded, findings.several_branches(steps, state))
        yield from map(events.FindingAdded, findings.changed_in_place(steps, state))
        yield from map(
            events.FindingAdded, findings.shared_files(steps, state, self.input_resolver)
        )
        for failure in failures[1:]:
            yield events.FindingAdded(failure.as_finding())
        if failures:
            yield events.OutcomeDecided(Outcome(failures[0]))
        else:
            is_stopped = any(node.status is Status.STOPPED for node in state.steps)
            yield events.OutcomeDecided(Outcome(stopped=is_stopped))

    def _advance_step(self, step: StepPlan, node: Node) -> Iterator[Event]:
        if reason := self._why_skipped(step):
            yield from node.changed(status=Status.SKIPPED, reason=reason)
        elif not all(self._state.nodes[key].status.is_final for key in step.after):
            return
        elif step.condition:
            yield from self._advance_conditional(step, step.condition, node)
        else:
            yield from self._reuse_or_schedule(step, step.work, node)

    def _why_skipped(self, step: StepPlan) -> str:
        """Return why the steps before this one keep it from running, or "" if they do not."""
        nodes = self._state.nodes
        needed = [key for key in step.after if key not in step.optional]
        # A branch that was skipped after a failure might have been the one to run.
        on_branches = [other.key for other in upstream(step.optional, self._steps)]
        for other in (nodes[key] for key in needed + on_branches):
            if other.status is Status.FAILED:
                return f"It depends on `{other.title}`, which failed."
            is_skipped = other.status is Status.SKIPPED and other.key in needed
            if is_skipped or other.status is Status.STOPPED:
                return f"It depends on `{other.title}`, which was {other.status.value.lower()}."
        for name, keys in step.joins.items():
            if all(nodes[key].status is Status.SKIPPED for key in keys):
                titles = wording.quoted([nodes[key].title for key in keys])
                return f"It reads `{name}`, and every step that assigns it was skipped: {titles}."
        return ""

    def _advance_conditional(self, step: StepPlan, work: Work, node: Node) -> Iterator[Event]:
        """Advance a step with `--when` or `--for-each`. `work` is that of its condition."""
        title = "condition" if step.when else "list"
        yield from self._add_node(step.condition_key, title, CONDITION, node)
        condition = self._state.nodes[step.condition_key]
        yield from self._reuse_or_schedule(step, work, condition)
        if not condition.status.is_final:
            yield from node.changed(reason=f"Working out its {condition.title}")
        elif condition.status is not Status.SUCCEEDED:
            yield from node.changed(
                status=condition.status,
                finished=condition.finished,
                failure=condition.failure,
                reason=f"In its {condition.title}, {condition.reason}" if condition.reason else "",
            )
        elif not self.input_resolver.answer(step)["holds"]:
            reason = f"Its condition is false: {step.when}"
            yield from node.changed(status=Status.SKIPPED, reason=reason, inputs=condition.inputs)
        elif step.item:
            yield from self._fan_out(step, node)
        else:
            yield from self._reuse_or_schedule(step, step.work, node)

    def _fan_out(self, step: StepPlan, node: Node) -> Iterator[Event]:
        """Give each item of a step a node, and make the step's own node sum them up."""
        for number, answer in enumerate(self.input_resolver.answer(step)["items"], 1):
            key = f"{step.key}-{number}"
            yield from self._add_node(key, f"{step.item}={answer['summary']}", kind_of(step), node)
            yield from self._advance_item(step, self._state.nodes[key], number)
        yield from _sum_up_items(step, node, self._state.items_of(node))

    def _advance_item(self, step: StepPlan, item: Node, number: int) -> Iterator[Event]:
        """Advance an item, unless it takes over from one that has not ended, or has failed."""
        if item.status.is_final:
            return
        before = self._state.nodes.get(f"{step.key}-{number - 1}") if step.carries else None
        if before and not before.status.is_final:
            yield from item.changed(reason="Waiting for its turn")
        elif before and before.status is not Status.SUCCEEDED and _updates_an_input(step):
            reason = "It needs the result of the item before it, which did not succeed."
            yield from item.changed(status=Status.SKIPPED, reason=reason)
        else:
            yield from self._reuse_or_schedule(step, step.work, item, number)

    def _add_node(self, key: str, title: str, kind: str, parent: Node) -> Iterator[Event]:
        if key not in self._state.nodes:
            yield events.NodeChanged(key, title=title, kind=kind, parent=parent.key)

    def _reuse_or_schedule(
        self, step: StepPlan, work: Work, node: Node, item_number: int | None = None
    ) -> Iterator[Event]:
        """Give a node an earlier result or add it to `due`, unless that has been done."""
        if node.has_run or node.status.is_final or node.key in self.due:
            return
        inputs = {name: browser.as_typed(value) for name, value in work.parameters.items()}
        if not self._is_started_here:
            self.due[node.key] = Due(step, work, None)
            yield from node.changed(inputs=inputs)
            return
        bundle_key = node.key if node.kind == CONDITION else step.key
        bundle = self.input_resolver.bundle(step, bundle_key, item_number)
        inputs |= self.input_resolver.summaries(bundle, step)
        result = self._copy_earlier_result(step, bundle, node)
        if isinstance(result, cache.Miss):
            self.due[node.key] = Due(step, work, bundle)
            yield from node.changed(inputs=inputs, cache=f"Not reused: {result.reason}.")
            return
        now = time.time()
        yield from node.changed(
            status=Status.SUCCEEDED,
            reason="",
            started=now,
            finished=now,
            has_run=True,
            is_cached=True,
            cache=f"Reused from {result.origin}: {_UNCHANGED}.",
            origin=result.origin,
            best=result.best,
            inputs=inputs,
            metrics=self._metrics_of_copy(node),
            **self.results(replace(node, best=result.best)),
        )
        cache.Cache(self._home, bundle.recipe).remember(self._folder.step(node.key), node)

    def _metrics_of_copy(self, node: Node) -> dict[str, float]:
        folder = self._folder.step(node.key)
        return last_metrics(EventReader(folder, folder.read_record()).refresh())

    def _copy_earlier_result(
        self, step: StepPlan, bundle: Bundle, node: Node
    ) -> cache.Hit | cache.Miss:
        """Copy an earlier result into the node's folder and return it, or else say why not."""
        if self._record.schedule:
            return cache.Miss("a schedule runs every step")
        if not step.caches:
            return cache.Miss("`--no-cache` is given")
        earlier = cache.Cache(self._home, bundle.recipe)
        result = earlier.look_up(self._record.job, is_vouched_for=step.is_vouched_for)
        if isinstance(result, cache.Miss):
            return result
        if not self.may_reuse:
            return cache.Miss("on Argo, every step after one that runs also runs")
        try:
            folders.copy(result.folder, self._folder.step(node.key))
        except OSError:
            return cache.Miss(f"{result.folder.name} could not be copied")
        return result


def _updates_an_input(step: StepPlan) -> bool:
    """Tell whether a step's items are known to build on each other, as `--parallel 1` only may."""
    return bool(step.work.options.get("out")) or not set(step.carries).isdisjoint(step.assigns)


def _sum_up_items(step: StepPlan, node: Node, items: list[Node]) -> list[Event]:
    """Return the change that makes the node of a step with `--for-each` agree with its items."""
    started = min((item.started for item in items if item.started), default=None)
    all_items = wording.counted(len(items), "item")
    ended_count = sum(item.status.is_final for item in items)
    if ended_count < len(items):
        status = Status.RUNNING if started else Status.PENDING
        return node.changed(status=status, reason=f"{ended_count} of {all_items}", started=started)
    statuses = {item.status for item in items}
    if Status.FAILED in statuses:
        status = Status.FAILED
    elif Status.STOPPED in statuses:
        status = Status.STOPPED
    else:
        status = Status.SUCCEEDED
    failed = next((item for item in items if item.failure), None)
    reused_count = sum(item.is_cached for item in items)
    results = _results_of_items(step, items) if status is Status.SUCCEEDED else {}
    return node.changed(
        status=status,
        reason=f"With {failed.title}, {failed.reason}" if failed else "",
        failure=failed.failure if failed else None,
        started=started,
        finished=max((item.finished or 0 for item in items), default=time.time()),
        is_cached=bool(items) and reused_count == len(items),
        cache=f"{reused_count} of {all_items} reused.",
        origin=cache.digest([item.origin for item in items]),
        **results,
    )


def _results_of_items(step: StepPlan, items: list[Node]) -> dict[str, Any]:
    """Return a step's lists, and what its items have passed on, as the fields of its node."""
    outputs = {name: f"list of {len(items)}" for name in step.assigns if name not in step.carries}
    carried = set(step.carries)
    if step.work.options.get("out"):
        carried &= set(step.assigns)
    deleted = []
    for item in items:
        outputs |= {name: text for name, text in item.outputs.items() if name in carried}
        deleted += [name for name in item.deleted if name in carried]
    outputs = {name: text for name, text in outputs.items() if name not in deleted}
    return {"outputs": outputs, "deleted": deleted}


def _step_failure(node: Node, failure: Failure) -> Failure:
    """Return the failure of a step as its pipeline reports it."""
    hint = failure.hint
    if failure.is_missing_file:
        hint += " If another step writes that file, add `--after STEP`."
    return replace(failure, message=wording.step_failure(node), hint=hint, replica="")
