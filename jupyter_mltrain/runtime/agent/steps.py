"""Passes values between the steps of a Workflow through the store, as there is no recorder."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

from ...errors import Error
from .. import serialization, step_inputs
from ..bundle import Bundle
from ..events import Outcome
from ..execution.outputs import MANIFEST
from ..storage import layout
from ..storage.setup import Setup
from ..storage.sync import Storage
from ..values.blobs import Blobs
from . import inputs


def resolve_inputs(setup: Setup, storage: Storage, bundle: Bundle) -> Bundle:
    """Fetch what the step takes from earlier ones, and return the bundle that has those values.

    Afterwards, `setup` names the new bundle.
    """
    step = os.environ[layout.STEP]
    task = os.environ[layout.TASK]
    earlier = _EarlierSteps(setup, storage)
    sources = {source["step"]: source for each in bundle.feeds.values() for source in each}
    item_number = int(task.rpartition("-")[2]) if task != step else 0  # of `--for-each`

    @functools.cache
    def results_of(key: str) -> list[step_inputs.Manifest] | None:
        if key == step:
            return earlier.items_before(step, item_number)
        source = sources[key]
        has_items = source["gathers"] or source.get("is_carried", False)
        if source.get("may_be_skipped") and earlier.was_skipped(key, has_items=has_items):
            return None
        return earlier.results(key, gathers=has_items)

    resolved = step_inputs.resolve(bundle.feeds, results_of)
    if item_number:
        resolved.append(step_inputs.of_item(step, earlier.condition_answer(step), item_number))
    for group in step_inputs.groups_in(resolved):
        for digest in step_inputs.digests_of(group):
            inputs.fetch_blobs(storage, [digest], earlier.blob_folders[digest])

    by_name = {step_input["name"]: step_input for step_input in (*bundle.step_inputs, *resolved)}
    complete = dataclasses.replace(
        bundle,
        feeds={},
        step_inputs=list(by_name.values()),
        seed_label=bundle.seed_label + task.removeprefix(step),
    )
    setup.bundle = Blobs(inputs.BLOBS).put(json.dumps(complete.to_json()).encode())
    return complete


def tell_argo(results: Path) -> None:
    """Write the answer of a step's condition to the files that Argo reads."""
    manifest = json.loads((results / MANIFEST).read_bytes())
    if answer := manifest.get("answer"):
        item_numbers = list(range(1, len(answer["items"]) + 1))
        layout.HOLDS_FILE.write_text(json.dumps(answer["holds"]))
        layout.ITEMS_FILE.write_text(json.dumps(item_numbers))


def choose_best() -> int:
    """Run the program `best`, which stores the key of a finished search's best trial.

    It fails if no trial has succeeded.
    """
    setup = Setup.read()
    assert setup.objective
    task = os.environ[layout.TASK]
    storage = Storage(setup, "", is_chief_replica=False)
    inputs.unpack(layout.SMALL_BLOBS)
    _, program = inputs.fetch_program(setup, storage)
    storage.configure(inputs.environment_of(program), ())
    paths = setup.paths_of(task)

    ranking = []
    for entry in storage.list_files(paths.index):
        key = Path(entry).stem
        score = _stored_score(storage, setup.paths_of(task, key))
        if score is not None:
            order = int(key) if key.isdigit() else storage.read_json(entry)["time"]
            ranking.append((setup.objective.cost(score), order, key))
    if not ranking:
        print("No trial succeeded.", file=sys.stderr)
        return 1
    _, _, best_key = min(ranking)
    storage.write_json(paths.best, best_key)
    return 0


def _stored_score(storage: Storage, trial: layout.Paths) -> float | None:
    """Return a trial's score, or None if it has not succeeded."""
    stored = storage.read_json(trial.outcome)
    if not stored:
        return None
    outcome = serialization.from_json(Outcome, stored)
    return None if outcome.failure else outcome.score


class _EarlierSteps:
    """Reads what the earlier steps of this pod's Workflow have left in the store."""

    def __init__(self, setup: Setup, storage: Storage) -> None:
        self._setup = setup
        self._storage = storage
        self.blob_folders: dict[str, str] = {}  # by digest, for the manifests that have been read

    def results(self, step: str, *, gathers: bool) -> list[step_inputs.Manifest]:
        """Return the manifest of a step, or with `gathers` that of each of its items."""
        if not gathers:
            return [self._manifest(step)]
        count = len(self.condition_answer(step)["items"])
        return [self._manifest(f"{step}-{number}") for number in range(1, count + 1)]

    def items_before(self, step: str, number: int) -> list[step_inputs.Manifest]:
        """Return the manifests of a step's items before this one, less those that failed."""
        tasks = [f"{step}-{earlier}" for earlier in range(1, number)]
        return [self._manifest(task) for task in tasks if not self._has_failed(task)]

    def was_skipped(self, step: str, *, has_items: bool) -> bool:
        """Tell whether a step that Argo is done with, and that has not failed, did not run."""
        if not has_items:
            return self._outcome(step) is None
        return self._outcome(f"{step}-if") is None or not self.condition_answer(step)["holds"]

    def _has_failed(self, task: str) -> bool:
        outcome = self._outcome(task)
        return bool(outcome and outcome.failure)

    def _outcome(self, task: str) -> Outcome | None:
        """Return the outcome of a task or of its best trial, if it has stored one."""
        best_trial = self._storage.read_json(self._setup.paths_of(task).best)
        stored = self._storage.read_json(self._setup.paths_of(task, best_trial).outcome)
        return serialization.from_json(Outcome, stored) if stored else None

    def condition_answer(self, step: str) -> dict[str, Any]:
        """Return what a step's `--when` and `--for-each` came to."""
        return dict(self._manifest(f"{step}-if")["answer"])

    def _manifest(self, task: str) -> step_inputs.Manifest:
        """Return the manifest of a task, or of its best trial, and note where its blobs are."""
        best_trial = self._storage.read_json(self._setup.paths_of(task).best)
        folder = self._setup.paths_of(task, best_trial).run
        manifest: step_inputs.Manifest | None = self._storage.read_signed_json(folder, MANIFEST)
        if manifest is None:
            message = f"The outputs of the step `{task}` are not in the store."
            raise Error("cannot-restore", message, "Run the pipeline again.")

        groups = list(manifest["groups"])
        for item in manifest.get("answer", {}).get("items", ()):
            groups += item["groups"]
        for group in groups:
            for digest in step_inputs.digests_of(group):
                self.blob_folders[digest] = f"{folder}outputs/"
        return manifest
