"""What the pods of a Workflow do in place of a recorder: they pass values on through the store."""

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
from ..storage import layout, object_store
from ..storage.sync import Storage
from ..values.blobs import Blobs
from . import inputs


def feed(setup: layout.Setup, storage: Storage, bundle: Bundle) -> Bundle:
    """Fetch what the step takes from earlier ones. From now on, `setup` names the new bundle."""
    earlier = _Earlier(setup, storage)
    step, task = os.environ[layout.STEP], os.environ[layout.TASK]
    gathering = {s["step"] for sources in bundle.feeds.values() for s in sources if s["gathers"]}
    results = functools.cache(lambda key: earlier.results(key, gathers=key in gathering))
    new = step_inputs.resolve(bundle.feeds, results)
    if task != step:
        new.append(step_inputs.of_item(step, earlier.answer(step), int(task.rpartition("-")[2])))
    for group in step_inputs.groups_in(new):
        for digest in step_inputs.digests_of(group):
            inputs.fetch_blobs(storage, [digest], earlier.folder_of[digest])
    known = {step_input["name"]: step_input for step_input in (*bundle.parcels, *new)}
    label = bundle.seed_label + task.removeprefix(step)
    fed = dataclasses.replace(bundle, feeds={}, parcels=list(known.values()), seed_label=label)
    setup.bundle = Blobs(inputs.BLOBS).put(json.dumps(vars(fed)).encode())
    return fed


def tell_argo(results: Path) -> None:
    """The answer of a gate."""
    if answer := json.loads((results / MANIFEST).read_bytes()).get("answer"):
        layout.HOLDS_FILE.write_text(json.dumps(answer["holds"]))
        layout.ITEMS_FILE.write_text(json.dumps([*range(1, len(answer["items"]) + 1)]))


def choose_best() -> int:
    """Run once the trials of a search are over. It fails if none has succeeded."""
    setup, task = layout.Setup.read(), os.environ[layout.TASK]
    storage, paths, scored = Storage(setup, "", is_chief_replica=False), setup.paths_of(task), []
    objective = setup.objective
    assert objective
    for path in storage.insist(lambda: storage.object_store.sizes(paths.index)):
        key = Path(path).stem
        stored = _read(storage, setup.paths_of(task, key).outcome)
        outcome = serialization.from_json(Outcome, stored) if stored else None
        if outcome and not outcome.failure and outcome.score is not None:
            order = int(key) if key.isdigit() else _read(storage, path)["time"]
            scored.append((objective.cost(outcome.score), order, key))
    if not scored:
        print("No trial succeeded.", file=sys.stderr)
        return 1
    storage.insist(
        lambda: object_store.write_json(storage.object_store, paths.best, min(scored)[-1])
    )
    return 0


class _Earlier:
    def __init__(self, setup: layout.Setup, storage: Storage) -> None:
        self._setup, self._storage = setup, storage
        self.folder_of: dict[str, str] = {}  # each blob's, in the store

    def results(self, step: str, *, gathers: bool) -> list[step_inputs.Manifest]:
        count = len(self.answer(step)["items"]) if gathers else 0
        tasks = [f"{step}-{number}" for number in range(1, count + 1)] if gathers else [step]
        return list(map(self._manifest, tasks))

    def answer(self, step: str) -> dict[str, Any]:
        return dict(self._manifest(f"{step}-if")["answer"])

    def _manifest(self, task: str) -> step_inputs.Manifest:
        best = _read(self._storage, self._setup.paths_of(task).best)
        folder = self._setup.paths_of(task, best).run
        manifest: step_inputs.Manifest | None = _read(self._storage, folder + MANIFEST)
        if manifest is None:
            message = f"The outputs of the step `{task}` are not in the store."
            raise Error("cannot-restore", message, "Run the pipeline again.")
        for holder in (manifest, *manifest.get("answer", {}).get("items", ())):
            for group in holder["groups"]:
                self.folder_of.update(
                    dict.fromkeys(step_inputs.digests_of(group), f"{folder}outputs/")
                )
        return manifest


def _read(storage: Storage, path: str) -> Any:
    return storage.insist(lambda: object_store.read_json(storage.object_store, path))
