"""Puts a run's outputs in a notebook, without losing what the notebook has done since the start."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable
from typing import Any

from ..errors import Error
from ..records.folder import RunFolder
from ..runtime import frameworks
from ..runtime.execution.fingerprints import fingerprint
from ..runtime.values import pack
from ..runtime.values.blobs import Blobs
from ..runtime.values.loading import Loading
from ..runtime.values.pickler import Dump
from .baseline import Baseline, Member, bundles_of, members_of, owners_of
from .merging import ABSENT, Conflict, Merge

Originals = list[dict[int, Any]]  # the objects that a bundle was made from, by group and position

_SET_ASIDE = "before_attach"


class Delivery:
    """Serves a notebook that has done nothing but wait, so that every output is simply taken."""

    def __init__(self, namespace: dict[str, Any], originals: Originals) -> None:
        self.namespace = namespace
        self.originals = originals  # those that may be updated in place
        self.restores_global_state = True
        self.taken: dict[str, Any] = {}  # the outputs that the notebook has as the run left them

    def may_update(self, held: Any, copy: Any) -> bool:
        """Tell whether an object that a module holds may take on the state of the run's copy."""
        return True

    def put(self, values: dict[str, Any], deleted: Collection[str] = ()) -> list[Error]:
        """Assign and delete the variables, and return what the user has to be told."""
        self.namespace.update(values)
        self.taken.update(values)
        for name in deleted:
            self.namespace.pop(name, None)
        return []


class LateDelivery(Delivery):
    """Serves a notebook that has run other cells, by merging their changes with the run's.

    Where they conflict, the notebook's value stays if `baseline` shows that it is the newer. With
    no baseline, as when the set-up has run again in a new kernel, it is set aside for the run's.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        originals: Originals,
        folder: RunFolder,
        blobs: Blobs,
        baseline: Baseline | None,
        names: Collection[str],
        source: str = "outputs",
    ) -> None:
        """Prepare for these variables, before any is loaded. `source` is the `Run`'s mapping."""
        super().__init__(namespace, originals)
        self._run = folder.name
        self._source = source
        self._blobs = blobs
        self._baseline = baseline
        bundles = bundles_of(folder)
        self._groups = [group for bundle in bundles for group in bundle.groups]
        self._group_of = {
            name: index for index, group in enumerate(self._groups) for name in group["names"]
        }
        self._inputs_in = functools.cache(self._load_inputs)
        if baseline is None:
            self._own_members = list(members_of(owners_of(bundles, [])))
            changed = set(names)
        else:
            self._own_members = baseline.changed_members()
            changed = set(filter(baseline.has_changed, {*names, *self._group_of}))
            if self._own_members:  # the groups have them under dotted names
                changed.update(name for name in self._group_of if not name.isidentifier())
            self._spare_originals(changed)
            self.restores_global_state = not baseline.has_global_state_changed()
        self._own = {name: namespace[name] for name in changed if name in namespace}
        self._held_ids = {id(member.value) for member in self._own_members}

    def may_update(self, held: Any, copy: Any) -> bool:
        if id(held) not in self._held_ids:
            return True
        return fingerprint(held, self.namespace) == fingerprint(copy, self.namespace)

    def put(self, values: dict[str, Any], deleted: Collection[str] = ()) -> list[Error]:
        outputs = values | dict.fromkeys(deleted, ABSENT)
        merged, conflicts = self._merge(outputs)
        self.namespace.update(merged)
        spared = {*merged, *conflicts} if self._baseline else set(merged)
        super().put(
            {name: value for name, value in values.items() if name not in spared},
            [name for name in deleted if name not in spared],
        )
        conflicts = [name for name in conflicts if name != "_"]  # IPython keeps assigning it
        if self._baseline:
            kept = [self._kept(name, is_deleted=name in deleted) for name in conflicts]
            return kept + self._put_members_back()
        replaced = {name: self._own[name] for name in conflicts}
        replaced |= {member.title: member.value for member in self._replaced_members()}
        return [self._set_aside(replaced)] if replaced else []

    def _replaced_members(self) -> list[Member]:
        """Return those of the notebook's attributes that loading has given other values."""
        members = self._own_members
        return [each for each in members if vars(each.owner).get(each.name) is not each.value]

    def _put_members_back(self) -> list[Error]:
        """Undo what loading has done to attributes that the notebook has changed, and name them."""
        replaced = self._replaced_members()
        for member in replaced:
            setattr(*member)
        hint = f"To take the run's value instead, run `%mltrain attach {self._run}` once more."
        return [self._conflict(member.title, hint) for member in replaced]

    def _merge(self, outputs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Merge the outputs that the notebook may have changed. Return those, and the conflicts."""
        merged = {}
        conflicts = []
        writes = []
        for name, theirs in outputs.items():
            if name not in self._own:
                continue
            merge = Merge(self.namespace, may_be_repeated=self._baseline is None)
            try:
                value = merge.of(self._input(name), self._own[name], theirs)
            except (Conflict, RecursionError):
                conflicts.append(name)
                continue
            if value is not theirs:
                merged[name] = value
                writes += merge.writes
        for write in writes:  # last, as two names may share an object
            write()
        return merged, conflicts

    def _input(self, name: str) -> Any:
        """Return a copy of the value that the run was given under this name."""
        if name not in self._group_of:
            return ABSENT
        return self._inputs_in(self._group_of[name]).get(name, ABSENT)

    def _load_inputs(self, index: int) -> dict[str, Any]:
        try:
            return pack.load(self._groups[index], self._blobs, Loading({"__name__": "__main__"}))[0]
        except Exception:  # with nothing to compare them to, the two sides conflict
            return {}

    def _spare_originals(self, changed: set[str]) -> None:
        """Keep from being updated in place the objects that only changed variables lead to."""
        self.originals = list(self.originals)
        for index, (group, objects) in enumerate(zip(self._groups, self.originals, strict=False)):
            if changed.isdisjoint(group["names"]):
                continue
            unchanged = self._objects_in(name for name in group["names"] if name not in changed)
            self.originals[index] = {
                position: each for position, each in objects.items() if id(each) in unchanged
            }

    def _objects_in(self, names: Iterable[str]) -> set[int]:
        """Return the ids of the mutable objects that these variables lead to."""
        dump = Dump(self.namespace, frameworks.value_support())
        for name in names:
            dump.add(name, self.namespace.get(name))
        return set(map(id, dump.mutable_objects().values()))

    def _kept(self, name: str, *, is_deleted: bool) -> Error:
        hint = (
            f"To take the run's value instead, run `{name} = "
            f'mlt.get("{self._run}").{self._source}["{name}"]`.'
        )
        if is_deleted:
            hint = f"The run deleted this variable. To do the same here, run `del {name}`."
        return self._conflict(name, hint)

    def _conflict(self, name: str, hint: str) -> Error:
        message = (
            f"`{name}` was not updated, because it has changed in the notebook since {self._run} "
            "started."
        )
        return Error("output-conflict", message, hint)

    def _set_aside(self, values: dict[str, Any]) -> Error:
        """Keep the notebook's values in a new variable."""
        numbered = (f"{_SET_ASIDE}_{number}" for number in itertools.count(2))
        choices = itertools.chain([_SET_ASIDE], numbered)
        variable = next(choice for choice in choices if choice not in self.namespace)
        self.namespace[variable] = values
        listed = ", ".join(f"`{name}`" for name in values)
        message = f"{self._run} has replaced what the notebook had in {listed}."
        hint = f"The notebook's own values are in the dict `{variable}`."
        return Error("output-conflict", message, hint)
