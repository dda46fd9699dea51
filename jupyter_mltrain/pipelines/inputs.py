"""Gives a step's bundle what the steps before it have left."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..config.pipeline import StepPlan
from ..records.folder import RunFolder
from ..records.home import Home
from ..records.snapshot import Status
from ..records.steps import EACH, Node, PipelineSnapshot
from ..runtime import step_inputs
from ..runtime.bundle import Bundle
from . import cache, folders


class InputResolver:
    def __init__(self, home: Home, folder: RunFolder, state: PipelineSnapshot) -> None:
        self._home, self._folder, self._state = home, folder, state
        self._manifests: dict[str, step_inputs.Manifest] = {}

    def manifest(self, node: Node) -> step_inputs.Manifest:
        """Of a node that has succeeded."""
        if node.key not in self._manifests:
            self._manifests[node.key] = folders.manifest(self._folder.step(node.key), node.best)
        return self._manifests[node.key]

    def answer(self, step: StepPlan) -> dict[str, Any]:
        return dict(self.manifest(self._state.nodes[step.condition_key])["answer"])

    def bundle(self, step: StepPlan, key: str, number: int | None = None) -> Bundle:
        """`key` is the step's or its gate's. The feeds of steps that have yet to run are kept."""
        bundle, nodes = Bundle.read(self._folder.step_bundle(key)), self._state.nodes
        fed, place = step_inputs.resolve(bundle.feeds, self._results), bundle.recipe["place"]
        if number:
            answer = self.answer(step)
            fed.append(step_inputs.of_item(step.key, answer, number))
            item = answer["items"][number - 1]
            place = place | {"item": cache.digest([item["groups"], item["repeat"]])}
        # What `--after` waits for may be any effect at all, so only the same run of it will do.
        after = {nodes[other].title: nodes[other].origin for other in step.told_after}
        return dataclasses.replace(
            bundle,
            feeds={
                name: waiting
                for name, sources in bundle.feeds.items()
                if (waiting := [s for s in sources if not nodes[s["step"]].status.is_final])
            },
            parcels=fed,
            recipe=cache.with_step_inputs(bundle.recipe, fed) | {"place": place, "after": after},
            seed_label=f"{bundle.seed_label}-{number}" if number else bundle.seed_label,
        )

    def share_blobs(self, bundle: Bundle, step: StepPlan) -> None:
        """Call it within `home.adding()`, and write the bundle before that ends."""
        nodes = self._state.nodes
        keys = {step.condition_key if p["step"] == step.key else p["step"] for p in bundle.parcels}
        parts = (part for key in keys for part in self._parts(nodes[key]))
        sources = [folders.with_outputs(self._folder.step(n.key), n.best) for n in parts]
        folders.share_blobs(self._home, bundle, sources)

    def described(self, bundle: Bundle, step: StepPlan) -> dict[str, str]:
        """Its parcels, for a view."""
        found = {}
        for step_input in (
            step_input for step_input in bundle.parcels if not step_input.get("is_mate")
        ):
            text = (
                f"list of {len(step_input['parts'])}"
                if step_input["gathers"]
                else step_input["summary"]
            )
            is_item, source = step_input["step"] == step.key, self._state.nodes[step_input["step"]]
            found[step_input["name"]] = text if is_item else f"{text} (from {source.title})"
        return found

    def _parts(self, node: Node) -> list[Node]:
        return self._state.items_of(node) if node.kind == EACH else [node]

    def _results(self, key: str) -> list[step_inputs.Manifest] | None:
        node = self._state.nodes[key]
        if node.status is not Status.SUCCEEDED:
            return None
        return list(map(self.manifest, self._parts(node)))
