"""A run's outputs, unpickled only when they are asked for."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import Error, describe, did_you_mean
from ..records import archive, recovery
from ..records.folder import RunFolder
from ..records.home import Home
from ..records.recovery import Stored
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime import (
    broken_packages,
    checkpoints,
    failures,
    frameworks,
    overrides,
    spaces,
    step_inputs,
)
from ..runtime.assignments import variable_of
from ..runtime.bundle import Bundle
from ..runtime.events import Status
from ..runtime.execution.outputs import lost_output
from ..runtime.values import global_state, links, pack
from ..runtime.values.blobs import Blobs
from ..runtime.values.loading import Loading
from ..runtime.values.update_in_place import InPlaceUpdate
from .delivery import Delivery


class MissingOutput(Error, KeyError):
    """A run has no output of that name."""


class Outputs(Mapping[str, Any]):
    """What the chief's code assigned, changed or returned."""

    def __init__(
        self,
        home: Home,
        folder: RunFolder,
        known: dict[str, Any],
        *,
        are_ready: bool,
        trusted: bool,
        partial: Stored | None = None,
    ) -> None:
        """Read the list of outputs. A `known` value wins over the code's of the same name."""
        self._home = home
        self._folder = folder
        self._are_ready = are_ready
        self._trusted = trusted
        self._known = known
        stored = partial or (recovery.outputs(folder) if are_ready else None)
        # A chief that only served has stored nothing.
        self._stored = stored or _nothing(folder)
        self._manifest = self._stored.manifest
        self._names = dict.fromkeys([*self._manifest["names"], *known])
        self._values: dict[str, Any] | None = None
        self._problems: dict[str, Error] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __repr__(self) -> str:
        return f"<outputs of {self._folder.name}: {', '.join(self) or 'none'}>"

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            hint = "A run has outputs once it has succeeded: `run.wait()` waits for that."
            if self._are_ready:
                hint = f"{did_you_mean(str(name), self)}It has: {', '.join(self) or 'none'}."
            message = f"{self._folder.name} has no output `{name}`."
            raise MissingOutput("no-such-output", message, hint)
        if name in self._known:
            return self._known[name]
        if self._values is None:
            # Returned functions get globals of their own, so that reading touches nothing else.
            self._values, self._problems = self._load(Loading({"__name__": "__main__"}))
        if name in self._problems:
            raise self._problems[name]
        return self._values[name]

    @property
    def variables(self) -> list[str]:
        """The notebook's variables that `deliver` assigns or deletes."""
        return [*map(variable_of, self), *self._manifest["deleted"]]

    @frameworks.sparing_gpu()
    def deliver(self, delivery: Delivery) -> list[Error]:
        """Leave a notebook as if the code had run in it. Return what could not be brought in."""
        if not self._manifest.get("ambient"):
            return delivery.put(overrides.variables(self._known, delivery.namespace))
        context = Loading(delivery.namespace, updates_classes=True)
        values, problems = self._load(context, delivery)
        values = {name: value for name, value in values.items() if name in self}
        values |= overrides.variables(self._known, delivery.namespace | values)
        deleted = [name for name in self._manifest["deleted"] if name not in values]
        conflicts = delivery.put(values, deleted)
        if delivery.restores_global_state:
            stored_state = self._blobs().read(self._manifest["ambient"])
            global_state.restore(stored_state, frameworks.value_support())
        lost = [lost_output(*each) for each in self._manifest.get("lost", {}).items()]
        return [*lost, *(each for name, each in problems.items() if name in self), *conflicts]

    def load_into(
        self, namespace: dict[str, Any], names: list[str]
    ) -> tuple[dict[str, Any], list[Error]]:
        """Return these outputs of a step, and an error for each that could not be loaded.

        Functions among them get `namespace` for their globals.
        """
        self._names = dict.fromkeys(names)
        self._manifest["groups"] = step_inputs.needed_for(names, self._manifest)
        values, problems = self._load(Loading(namespace))
        values = {name: value for name, value in (values | self._known).items() if name in self}
        return values, [problem for name, problem in problems.items() if name in self]

    def _blobs(self) -> Blobs:
        """Return the blobs of the outputs, and those of the inputs that they may refer to."""
        bundle = self._folder.bundle_file  # a run from another machine has none, and needs none
        inputs = Bundle.read(bundle).digests() if bundle.exists() else set()
        return self._home.blobs.beside(self._stored.blobs, inputs)

    @frameworks.sparing_gpu()
    def _load(
        self, context: Loading, delivery: Delivery | None = None
    ) -> tuple[dict[str, Any], dict[str, Error]]:
        """Unpickle the outputs. Return the values, and the errors of the others, both by name."""
        if not self._trusted:
            raise untrusted(self._folder.name, "Loading its outputs")
        blobs = self._blobs()
        if self._manifest.get("ambient"):
            frameworks.prepare_to_load(blobs.read(self._manifest["ambient"]))
        values: dict[str, Any] = {}
        problems: dict[str, Error] = {}
        for group in self._manifest["groups"]:
            # Other names came along for the outputs' functions, in case the namespace lacks them.
            if not any(name in self or name not in context.namespace for name in group["names"]):
                continue
            context.repairs = []
            try:
                loaded, objects = pack.load(group, blobs, context)
                if self._stored.checkpoint and checkpoints.RESTORER in loaded:
                    restore = loaded.pop(checkpoints.RESTORER)
                    restore(pickle.loads(checkpoints.read_state(self._stored.checkpoint)))
                if delivery:
                    loaded = _update_in_place(loaded, objects, group, delivery, context)
                values |= loaded
            except Exception as error:
                problems |= {name: self._problem(name, error) for name in group["names"]}
        return values, problems

    def _problem(self, name: str, error: Exception) -> Error:
        """Explain why an output could not be loaded."""
        if broken := broken_packages.find(error):
            message = f"`{name}` could not be loaded. {broken.explain('This machine')}"
            hint = f"{failures.how_to_repair(broken.modules)} The run keeps `{name}`."
            return Error("broken-package", message, hint)
        if isinstance(error, FileNotFoundError):
            try:
                archive.check_has_blobs(self._home, self._folder)
            except Error as missing:
                return missing
        return Error(
            "output-skipped",
            f"`{name}` could not be loaded: {describe(error)}",
            f"It is kept with the run. Fix the cause, then `%mltrain attach {self._folder.name}`.",
        )


def partial_outputs(home: Home, folder: RunFolder, snapshot: Snapshot, *, trusted: bool) -> Outputs:
    """Return what the chief of a run had when the run failed or was stopped."""
    if snapshot.status in (Status.FAILED, Status.STOPPED):
        for candidate, known in _places_to_look(folder, snapshot):
            if stored := recovery.partial_outputs(candidate):
                return Outputs(
                    home, candidate, known, are_ready=True, trusted=trusted, partial=stored
                )
    is_over = snapshot.status.is_final
    return Outputs(home, folder, {}, are_ready=is_over, trusted=trusted, partial=_nothing(folder))


def _places_to_look(
    folder: RunFolder, snapshot: Snapshot
) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    """Yield the jobs whose partial outputs may stand for a run's, each with its trial's values.

    A search has those of its best trial so far, and a pipeline those of a step that was cut short.
    """
    if isinstance(snapshot, SearchSnapshot):
        best = [snapshot.best] if snapshot.best else []
        for trial in (*best, *snapshot.trials.values()):
            yield folder.trial(trial.key), spaces.values_of(trial.params)
    elif isinstance(snapshot, PipelineSnapshot):
        for status in (Status.FAILED, Status.STOPPED):
            nodes = (node for node in snapshot.nodes.values() if node.status is status)
            yield from ((folder.step(node.key), {}) for node in nodes if node.has_run)
    else:
        yield folder, {}


def _nothing(folder: RunFolder) -> Stored:
    return Stored({"names": [], "groups": [], "deleted": []}, folder.path)


def _update_in_place(
    values: dict[str, Any],
    objects: dict[int, Any],
    group: dict[str, Any],
    delivery: Delivery,
    context: Loading,
) -> dict[str, Any]:
    """Give the notebook's objects the changes of their loaded copies, and return the values."""
    held = context.module_objects
    original_of = {
        id(copy): held[id(copy)]
        for copy in objects.values()
        if id(copy) in held and delivery.may_update(held[id(copy)], copy)
    }
    original_of |= links.originals_of(group, objects, delivery.originals)
    if not original_of:
        return values
    result = InPlaceUpdate(original_of, frameworks.value_support()).apply(values, context.repairs)
    # Other names for an object that could not be updated in place move to its copy.
    replaced = {
        id(original_of[id(copy)]): copy
        for name, copy in values.items()
        if id(copy) in original_of and result[name] is copy
    }
    if replaced:
        for name, value in list(context.namespace.items()):
            if id(value) in replaced:
                context.namespace[name] = replaced[id(value)]
    return result


def untrusted(run: str, action: str) -> Error:
    """Return the error for an action that would run the code of someone else's run."""
    return Error(
        "untrusted-run",
        f"{run} was not started from this home folder. {action} runs code from it.",
        f'If you trust its author, use `mlt.get("{run}", trust=True)` or `--trust`.',
    )
