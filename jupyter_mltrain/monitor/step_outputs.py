"""The outputs of a pipeline's steps, as one mapping."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import Error, did_you_mean
from ..records.steps import EACH, Node
from ..runtime import frameworks
from ..runtime.events import Status
from ..runtime.values import global_state
from .live import LiveRun
from .outputs import MissingOutput


class StepOutputs(Mapping[str, Any]):
    """The outputs of those steps that have succeeded. Where two have a name, the later counts.

    Imports, functions and classes can be looked up, but are not listed.
    """

    def __init__(self, pipeline: LiveRun, nodes: list[Node], run_name: str) -> None:
        self._pipeline = pipeline
        self._run_name = run_name
        self._outputs_of = functools.cache(lambda key: pipeline.step(key).outputs())
        self._carries = {step.key: step.carries for step in pipeline.record.steps}
        self._owners: dict[str, Node] = {}  # by the name of an output or a definition
        self.deleted: dict[str, str] = {}  # the title of the step that deleted each name
        if not pipeline.record.plan.foreign:
            for node in nodes:
                if node.status is Status.SUCCEEDED and node.origin:
                    self._add(node)
        self._listed = {name: None for name, node in self._owners.items() if name in node.outputs}

    def _add(self, node: Node) -> None:
        for name in node.deleted:
            self._owners.pop(name, None)
            self.deleted[name] = node.title
        for name in (*node.outputs, *node.definitions):
            self._owners[name] = node
            self.deleted.pop(name, None)

    @property
    def steps_by_name(self) -> dict[str, str]:
        """The title of the step that last assigned or deleted each variable."""
        return {name: node.title for name, node in self._owners.items()} | self.deleted

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)

    def __contains__(self, name: object) -> bool:
        return name in self._listed

    def __repr__(self) -> str:
        return f"<outputs of {self._run_name}: {', '.join(self) or 'none'}>"

    def __getitem__(self, name: str) -> Any:
        if name not in self._owners:
            hint = f"{did_you_mean(str(name), self)}So far it has: {', '.join(self) or 'none'}."
            raise MissingOutput("no-such-output", f"{self._run_name} has no output `{name}`.", hint)
        node = self._holder(name)
        if node.kind != EACH:
            return self._outputs_of(node.key)[name]
        items = [self._outputs_of(item.key) for item in self._pipeline.steps().items_of(node)]
        return [outputs.get(name) for outputs in items]

    def load_into(self, namespace: dict[str, Any]) -> tuple[dict[str, Any], list[Error]]:
        """Return the last value of each name, and an error for each that could not be loaded.

        Functions among the values get `namespace` for their globals.
        """
        values: dict[str, Any] = {}
        problems: list[Error] = []
        holders = {name: self._holder(name) for name in self._owners}
        nodes = {node.key: node for node in holders.values()}
        for node in nodes.values():
            names = [name for name, holder in holders.items() if holder is node]
            if node.kind == EACH:
                items = self._pipeline.steps().items_of(node)
                by_item = [self._load(item, names, namespace, problems) for item in items]
                for name in names:
                    values[name] = [item_values.get(name) for item_values in by_item]
            else:
                values |= self._load(node, names, namespace, problems)
        return values, problems

    def _holder(self, name: str) -> Node:
        """Return the step that has an output, or the last item that has passed it on."""
        node = self._owners[name]
        if name not in self._carries.get(node.key, ()):
            return node
        items = self._pipeline.steps().items_of(node)
        return next(item for item in reversed(items) if name in item.outputs)

    def _load(
        self, node: Node, names: list[str], namespace: dict[str, Any], problems: list[Error]
    ) -> dict[str, Any]:
        """Return these outputs of one step or item, and add what went wrong to `problems`."""
        outputs = self._pipeline.step(node.key).outputs()
        # Rebuilding a model draws numbers, which would change those of the next pipeline.
        with global_state.kept(frameworks.value_support):
            values, new_problems = outputs.load_into(namespace, names)
        problems.extend(new_problems)
        return values
