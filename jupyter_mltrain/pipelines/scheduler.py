"""What follows from the steps that have ended: which are skipped, reused, or due to run."""

from __future__ import annotations

import collections
import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..config.pipeline import StepPlan, Work
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.snapshot import Status
from ..records.steps import CONDITION, Node, PipelineSnapshot, kind_of
from ..runtime import event_stream
from ..runtime.bundle import Bundle
from ..views import browser, wording
from . import cache, findings, folders
from .inputs import InputResolver

Events = Iterator[event_stream.Event]  # each is applied to the state before the next is asked for

_UNCHANGED = "its code, inputs, options and files are unchanged"


@dataclass
class Due:
    """A step, a gate or an item that has to run."""

    step: StepPlan
    work: Work
    bundle: Bundle | None  # None in a run that was started elsewhere


class Scheduler:
    def __init__(
        self, home: Home, folder: RunFolder, record: Record, state: PipelineSnapshot
    ) -> None:
        self._home, self._folder, self._record, self._state = home, folder, record, state
        self._steps, self._is_own = record.steps, home.started_here(record)
        self.input_resolver = InputResolver(home, folder, state)
        self.due: dict[str, Due] = {}
        self.may_reuse = True  # until Argo has been given the steps

    def settle(self) -> Events:
        for step in self._steps:
            if not (node := self._state.nodes[step.key]).status.is_final:
                yield from self._advance(step, node)

    def begin(self, key: str, plan: dict[str, object]) -> Events:
        """Give what is due its folder. `plan` is what the stage adds to its own."""
        due, folder = self.due.pop(key), self._folder.step(key)
        work = dataclasses.replace(due.work, plan=due.work.plan | plan)
        with self._home.adding():
            if due.bundle:
                self.input_resolver.share_blobs(due.bundle, due.step)
            folders.create(self._home, folder, self._record, work, due.bundle)
        yield from self._state.nodes[key].changed(has_run=True, origin=folder.name, reason="")

    def outputs(self, node: Node) -> dict[str, str]:
        manifest = self.input_resolver.manifest(node)  # that of a scheduled job has only the names
        return dict(manifest.get("summaries") or dict.fromkeys(manifest["names"], ""))

    def remember(self, node: Node) -> None:
        if self._is_own:
            folder = self._folder.step(node.key)
            cache.Cache(self._home, Bundle.read(folder.bundle_file).recipe).remember(folder, node)

    def outcome(self) -> Events:
        """Nothing until every step has ended."""
        state = self._state
        if not all(node.status.is_final for node in state.steps):
            return
        failed = sorted((n for n in state.steps if n.failure), key=lambda n: n.finished or 0)
        failures = [
            dataclasses.asdict(node.failure)
            | {"message": f"The step `{node.title}` failed: {node.reason}", "replica": ""}
            for node in failed
            if node.failure
        ]
        yield from findings.on_changes(self._steps, state)
        yield from findings.on_files(self._steps, state, self.input_resolver)
        for failure in failures:
            if "FileNotFoundError" in failure["message"]:
                failure["hint"] += " If another step writes that file, add `--after STEP`."
        for failure in failures[1:]:
            yield event_stream.event("finding", **failure)
        is_stopped = not failures and any(n.status is Status.STOPPED for n in state.steps)
        yield event_stream.event("verdict", failure=next(iter(failures), None), stopped=is_stopped)

    def _advance(self, step: StepPlan, node: Node) -> Events:
        before = [self._state.nodes[key] for key in step.after]
        for other in (n for n in before if n.status.is_final and n.status is not Status.SUCCEEDED):
            how = "failed" if other.status is Status.FAILED else f"was {other.status.lower()}"
            reason = f"It depends on `{other.title}`, which {how}."
            yield from node.changed(status=Status.SKIPPED, reason=reason)
            return
        if not all(other.status.is_final for other in before):
            return
        if step.gate:
            yield from self._pass_condition(step, step.gate, node)
        else:
            yield from self._ensure(step, step.work, node)

    def _pass_condition(self, step: StepPlan, work: Work, node: Node) -> Events:
        yield from self._add(
            step.condition_key, "condition" if step.when else "list", CONDITION, node
        )
        gate = self._state.nodes[step.condition_key]
        yield from self._ensure(step, work, gate)
        if not gate.status.is_final:
            yield from node.changed(reason=f"Working out its {gate.title}")
        elif gate.status is not Status.SUCCEEDED:
            reason = gate.reason and f"In its {gate.title}, {gate.reason}"
            ending = {name: getattr(gate, name) for name in ("status", "finished", "failure")}
            yield from node.changed(**ending, reason=reason)
        elif not self.input_resolver.answer(step)["holds"]:
            reason = f"Its condition is false: {step.when}"
            yield from node.changed(status=Status.SKIPPED, reason=reason, inputs=gate.inputs)
        elif step.item:
            yield from self._fan_out(step, node)
        else:
            yield from self._ensure(step, step.work, node)

    def _fan_out(self, step: StepPlan, node: Node) -> Events:
        for number, item in enumerate(self.input_resolver.answer(step)["items"], 1):
            key = f"{step.key}-{number}"
            yield from self._add(key, f"{step.item}={item['summary']}", kind_of(step), node)
            yield from self._ensure(step, step.work, self._state.nodes[key], number)
        items = self._state.items_of(node)
        counts = collections.Counter(item.status for item in items)
        started = min((item.started for item in items if item.started), default=None)
        if (ended := sum(item.status.is_final for item in items)) < len(items):
            reason = f"{ended} of {wording.counted(len(items), 'item')}"
            status = Status.RUNNING if started else Status.PENDING
            yield from node.changed(status=status, reason=reason, started=started)
            return
        status = next((s for s in (Status.FAILED, Status.STOPPED) if counts[s]), Status.SUCCEEDED)
        failed, reused = (
            next((i for i in items if i.failure), None),
            sum(i.is_cached for i in items),
        )
        gathered = step.assigns if status is Status.SUCCEEDED else ()
        yield from node.changed(
            status=status,
            reason=f"With {failed.title}, {failed.reason}" if failed else "",
            failure=failed and failed.failure,
            started=started,
            finished=max((item.finished or 0 for item in items), default=time.time()),
            is_cached=0 < reused == len(items),
            cache=f"{reused} of {wording.counted(len(items), 'item')} reused.",
            origin=cache.digest([item.origin for item in items]),
            outputs=dict.fromkeys(gathered, f"list of {len(items)}"),
        )

    def _add(self, key: str, title: str, kind: str, parent: Node) -> Events:
        if key not in self._state.nodes:
            yield event_stream.event("node", key=key, title=title, kind=kind, parent=parent.key)

    def _ensure(self, step: StepPlan, work: Work, node: Node, number: int | None = None) -> Events:
        if node.has_run or node.key in self.due:
            return
        inputs = {name: browser.as_typed(value) for name, value in work.parameters.items()}
        if not self._is_own:
            self.due[node.key] = Due(step, work, None)
            yield from node.changed(inputs=inputs)
            return
        bundle = self.input_resolver.bundle(
            step, node.key if node.kind == CONDITION else step.key, number
        )
        inputs |= self.input_resolver.described(bundle, step)
        found = self._look_up(step, bundle)
        if isinstance(found, cache.Reusable):
            try:
                folders.copy(found.folder, self._folder.step(node.key))
            except OSError:
                found = f"{found.folder.name} could not be copied"
        if isinstance(found, str):
            self.due[node.key] = Due(step, work, bundle)
            yield from node.changed(inputs=inputs, cache=f"Not reused: {found}.")
            return
        now = time.time()
        yield from node.changed(
            status=Status.SUCCEEDED,
            reason="",
            started=now,
            finished=now,
            has_run=True,
            is_cached=True,
            cache=f"Reused from {found.origin}: {_UNCHANGED}.",
            origin=found.origin,
            best=found.best,
            inputs=inputs,
            outputs=self.outputs(dataclasses.replace(node, best=found.best)),
        )
        cache.Cache(self._home, bundle.recipe).remember(self._folder.step(node.key), node)

    def _look_up(self, step: StepPlan, bundle: Bundle) -> cache.Reusable | str:
        if self._record.schedule:
            return "a schedule runs every step"
        if not step.caches:
            return "`--no-cache` is given"
        found = cache.Cache(self._home, bundle.recipe).look_up()
        if isinstance(found, str) or self.may_reuse:
            return found
        return "Argo was given it before that could be known"
