"""The outputs of a pipeline's steps, as one mapping."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import Error, did_you_mean
from ..records.steps import EACH, Node
from ..runtime.events import Status
from .live import LiveRun
from .outputs import MissingOutput


class StepOutputs(Mapping[str, Any]):
    """The outputs of those steps that have succeeded. Where two have a name, the later counts."""

    def __init__(self, pipeline: LiveRun, nodes: list[Node], run_name: str) -> None:
        self._pipeline = pipeline
        self._run_name = run_name
        self._outputs_of = functools.cache(lambda key: pipeline.step(key).outputs())
        self._owners: dict[str, Node] = {}  # by the name of an output
        if not pipeline.record.plan.foreign:
            for node in nodes:
                if node.status is Status.SUCCEEDED and node.origin:
                    self._owners |= dict.fromkeys(node.outputs, node)

    def __iter__(self) -> Iterator[str]:
        return iter(self._owners)

    def __len__(self) -> int:
        return len(self._owners)

    def __contains__(self, name: object) -> bool:
        return name in self._owners

    def __repr__(self) -> str:
        return f"<outputs of {self._run_name}: {', '.join(self) or 'none'}>"

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            hint = f"{did_you_mean(str(name), self)}So far it has: {', '.join(self) or 'none'}."
            raise MissingOutput("no-such-output", f"{self._run_name} has no output `{name}`.", hint)
        node = self._owners[name]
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
        nodes = {node.key: node for node in self._owners.values()}
        for node in nodes.values():
            names = [name for name, owner in self._owners.items() if owner is node]
            if node.kind == EACH:
                items = self._pipeline.steps().items_of(node)
                by_item = [self._load(item, names, namespace, problems) for item in items]
                for name in names:
                    values[name] = [item_values.get(name) for item_values in by_item]
            else:
                values |= self._load(node, names, namespace, problems)
        return values, problems

    def _load(
        self, node: Node, names: list[str], namespace: dict[str, Any], problems: list[Error]
    ) -> dict[str, Any]:
        """Return these outputs of one step or item, and add what went wrong to `problems`."""
        values, new_problems = self._pipeline.step(node.key).outputs().load_into(namespace, names)
        problems.extend(new_problems)
        return values
