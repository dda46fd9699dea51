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
    gathered_steps = {
        source["step"]
        for sources in bundle.feeds.values()
        for source in sources
        if source["gathers"]
    }

    @functools.cache
    def results_of(key: str) -> list[step_inputs.Manifest]:
        return earlier.results(key, gathers=key in gathered_steps)

    resolved = step_inputs.resolve(bundle.feeds, results_of)
    if task != step:  # it runs for one item of `--for-each`
        item_number = int(task.rpartition("-")[2])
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

    def condition_answer(self, step: str) -> dict[str, Any]:
        """Return what a step's `--when` and `--for-each` came to."""
        return dict(self._manifest(f"{step}-if")["answer"])

    def _manifest(self, task: str) -> step_inputs.Manifest:
        """Return the manifest of a task, or of its best trial, and note where its blobs are."""
        best_trial = self._storage.read_json(self._setup.paths_of(task).best)
        folder = self._setup.paths_of(task, best_trial).run
        manifest: step_inputs.Manifest | None = self._storage.read_json(folder + MANIFEST)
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
