"""Gives a step's bundle the values that the steps before it have left."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..records.folder import RunFolder
from ..records.home import Home
from ..records.plans import StepPlan
from ..records.steps import Node, PipelineSnapshot
from ..runtime import step_inputs
from ..runtime.bundle import Bundle
from ..runtime.events import Status
from . import cache, folders


class InputResolver:
    """Works out the inputs of one pipeline's steps, from the outputs of those that have ended."""

    def __init__(self, home: Home, folder: RunFolder, state: PipelineSnapshot) -> None:
        self._home = home
        self._folder = folder
        self._state = state
        self._manifests: dict[str, step_inputs.Manifest] = {}  # by node

    def manifest(self, node: Node) -> step_inputs.Manifest:
        """Return the manifest of the outputs of a node that has succeeded."""
        if node.key not in self._manifests:
            self._manifests[node.key] = folders.manifest(self._folder.step(node.key), node.best)
        return self._manifests[node.key]

    def answer(self, step: StepPlan) -> dict[str, Any]:
        """Return what a step's condition has found: whether it `holds`, and the `items`."""
        return dict(self.manifest(self._state.nodes[step.condition_key])["answer"])

    def bundle(self, step: StepPlan, key: str, item_number: int | None = None) -> Bundle:
        """Return a bundle with the inputs that are there. `key` is a step's or its condition's."""
        bundle = Bundle.read(self._folder.step_bundle(key))

        def results(source: str) -> list[step_inputs.Manifest] | None:
            if source == step.key and item_number:
                return self._earlier_items(step, item_number)
            return self._results(source)

        inputs = step_inputs.resolve(bundle.feeds, results)
        place = bundle.recipe["place"]
        seed_label = bundle.seed_label
        if item_number:
            answer = self.answer(step)
            inputs.append(step_inputs.of_item(step.key, answer, item_number))
            item = answer["items"][item_number - 1]
            place = place | {"item": cache.digest([item["groups"], item["repeat"]])}
            seed_label = f"{seed_label}-{item_number}"
        # What `--after` waits for may be any effect at all, so only the same run of it will do.
        awaited = [self._state.nodes[other] for other in step.explicit_after]
        after = {node.title: node.origin for node in awaited}
        recipe = cache.with_step_inputs(bundle.recipe, inputs, seed_label)
        return dataclasses.replace(
            bundle,
            feeds=self._still_to_come(bundle.feeds),
            step_inputs=inputs,
            recipe=recipe | {"place": place, "after": after},
            seed_label=seed_label,
        )

    def share_blobs(self, bundle: Bundle, step: StepPlan) -> None:
        """Link the blobs of a bundle's inputs into the home folder.

        Call it within `home.adding()`, and write the bundle before that ends.
        """
        keys = {step_input["step"] for step_input in bundle.step_inputs}
        if step.key in keys:  # an item, which comes from the step's condition
            keys.add(step.condition_key)
        sources = [
            folders.with_outputs(self._folder.step(node.key), node.best)
            for key in keys
            for node in self._state.runs_of(self._state.nodes[key])
            if node.status is Status.SUCCEEDED and (key != step.key or step.carries)
        ]
        folders.share_blobs(self._home, bundle, sources)

    def summaries(self, bundle: Bundle, step: StepPlan) -> dict[str, str]:
        """Return a few words about each input of a bundle, for the views."""
        summaries = {}
        for step_input in bundle.step_inputs:
            if step_input.get("is_mate"):
                continue
            if step_input["gathers"]:
                text = f"list of {len(step_input['parts'])}"
            else:
                text = step_input["summary"]
            is_item = step_input["name"] == step.item
            if not is_item:
                text += f" (from {self._state.nodes[step_input['step']].title})"
            summaries[step_input["name"]] = text
        return summaries

    def _still_to_come(self, feeds: step_inputs.Feeds) -> step_inputs.Feeds:
        """Return for each name those of its sources that have yet to end, and may still count."""
        nodes = self._state.nodes
        remaining = {}
        for name, sources in feeds.items():
            unfinished = []
            for source in sources:
                if not nodes[source["step"]].status.is_final:
                    unfinished.append(source)
                elif step_inputs.from_latest_step(name, [source], self._results):
                    break
            if unfinished:
                remaining[name] = unfinished
        return remaining

    def _earlier_items(self, step: StepPlan, item_number: int) -> list[step_inputs.Manifest]:
        """Return the manifests of those items before this one that have succeeded."""
        items = (self._state.nodes[f"{step.key}-{number}"] for number in range(1, item_number))
        return [self.manifest(item) for item in items if item.status is Status.SUCCEEDED]

    def _results(self, key: str) -> list[step_inputs.Manifest] | None:
        """Return the manifests of a step or of its items, or None unless it has succeeded."""
        step = self._state.nodes[key]
        if step.status is not Status.SUCCEEDED:
            return None
        return [self.manifest(node) for node in self._state.runs_of(step)]
