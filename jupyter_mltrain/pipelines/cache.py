"""Remembers which run did a step, so that the same step need not be done again.

A recipe is all that a step's result depends on: digests, by section and then by name. Its section
"place" says which step it is for. Recipes are stored, so a change in how one is made has every
step run again. What the step has read besides is in the reports in its folder.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle

from ..capture.parameters import is_plain
from ..config.options import OPTIONS, Options
from ..records.folder import RunFolder
from ..records.home import Home
from ..records.plans import KubernetesPlan, LocalPlan, Plan
from ..records.reads import Reads
from ..records.steps import Node
from ..runtime import frameworks, step_inputs
from ..runtime.bundle import FUNCTION_NAME, Bundle, Program
from ..runtime.execution.outputs import MANIFEST
from ..runtime.files import make_folder, write_atomically
from ..runtime.reads import places
from ..runtime.values import global_state
from ..runtime.values.blobs import digest_of
from ..views import wording
from . import folders, seeding, staleness

Recipe = dict[str, dict[str, str]]

_MOST_ENTRIES = 20  # for one step
_LITERAL_TYPES = (str, int, float, bool, type(None))
_MOST_NAMED = 3  # of the things that have changed
_COUNTS_IF_USED = ("random", "settings")  # sections
_NOT_KNOWN = "what it read the last time is not known"


def digest(value: Any) -> str:
    """Return a short digest of a value's `repr`."""
    return digest_of(repr(value).encode(errors="backslashreplace"))[:24]


def digest_value(value: Any) -> str:
    """Return a short digest of a parameter. Only a literal's `repr` is sure to show all of it."""
    return digest(value) if _is_literal(value) else digest_of(cloudpickle.dumps(value))[:24]


def _is_literal(value: Any) -> bool:
    """Tell whether a value is one of Python's own scalars, or a short list of them."""
    items = value if type(value) in (list, tuple) else [value]
    return is_plain(value) and all(type(item) in _LITERAL_TYPES for item in items)


def first_recipe(
    bundle: Bundle, program: Program, options: Options, sent: Mapping[str, Any]
) -> Recipe:
    """Return as much of a recipe as is known before any step has run.

    `sent` has the notebook's values that are in the bundle.
    """
    values = {name: _digest_groups([group]) for group in bundle.groups for name in group["names"]}
    # A literal counts the same, whether it comes from the notebook or from `--set`.
    literals = {name: sent[name] for name in values.keys() & sent.keys() if _is_literal(sent[name])}
    values |= {name: digest_value(value) for name, value in (literals | program.overrides).items()}
    function = values.pop(FUNCTION_NAME, "")
    code = (program.meaning(), function, sys.version_info[:2])  # without comments and layout
    modules = {module["path"]: module["blob"] for module in bundle.local_modules.values()}
    return {
        "code": {"code": digest(code)},
        "values": {name: value for name, value in values.items() if name not in options.param},
        "files": modules | {name: file["blob"] for name, file in bundle.files.items()},
        "options": _digest_options(options),
    }


def of_this_process() -> Recipe:
    """Return the sections with the notebook's seeded generators, and its libraries' settings."""
    settings = global_state.settings(frameworks.value_support())
    return {"random": seeding.seeded_states(), "settings": settings}


def of_plan(plan: Plan, program: Program) -> Recipe:
    """Return the section that says where a step gets its packages and its variables."""
    setup: dict[str, Any] = {}
    if isinstance(plan, LocalPlan):
        installed = places.installed()
        own_folders = [each for each in plan.import_path if not f"{each}/".startswith(installed)]
        setup = {"its Python": plan.python, "`sys.path`": own_folders}
    elif isinstance(plan, KubernetesPlan):
        containers = staleness.containers(plan)
        setup = {
            "its image": [container.get("image") for container in containers],
            "its pod's variables": [container.get("env") for container in containers],
            "the packages to install": [program.pip, program.pip_if_missing],
        }
    return {"setup": {name: digest(value) for name, value in setup.items()}}


def with_step_inputs(
    recipe: Recipe, inputs: list[step_inputs.StepInput], seed_label: str
) -> Recipe:
    """Return the recipe with the values that come from earlier steps, and with its own seeds."""
    seeds = {name: digest([state, seed_label]) for name, state in recipe.get("random", {}).items()}
    values = dict(recipe["values"])
    for step_input in inputs:
        parts = [_digest_groups(groups) for groups in step_input["parts"]]
        values[step_input["name"]] = digest([step_input["gathers"], *parts])
    return recipe | {"values": values, "random": seeds}


def _digest_options(options: Options) -> dict[str, str]:
    """Return, by flag, a digest of each option that affects the result and is not its default."""
    digests = {}
    for name, value in vars(options).items():
        if not OPTIONS[name].affects_result:
            continue
        default = getattr(Options, name, type(value)())  # the class holds no empty list or dict
        if value != default:
            digests[OPTIONS[name].flag] = digest(value)
    return digests


def _digest_groups(groups: list[step_inputs.Group]) -> str:
    return digest([step_inputs.digests_of(group) for group in groups])


@dataclass
class Hit:
    """An earlier result that still holds."""

    folder: RunFolder
    origin: str  # the run that did the work
    best: str | None  # the key of a search's best trial


@dataclass
class Miss:
    """There is no earlier result to reuse."""

    reason: str


class Cache:
    """The earlier results of one step, condition or item. It points at runs, and goes with them."""

    def __init__(self, home: Home, recipe: Recipe) -> None:
        self._home = home
        self._recipe = recipe
        self._file = home.path / "steps" / f"{digest(sorted(recipe['place'].items()))}.json"

    def look_up(self, job: str, *, is_vouched_for: bool = False) -> Hit | Miss:
        """Return the latest result that still holds, or else why there is none.

        `job` names the pipeline. With `is_vouched_for`, only a change that is known counts
        against a result.
        """
        entries = [entry for entry in self._read_entries() if self._is_same_step(entry, job)]
        if not entries:
            return Miss("it has no earlier result")
        misses = []
        for entry in entries:
            if _always_counts(entry["recipe"]) == _always_counts(self._recipe):
                result = self._check(entry, is_vouched_for)
                if isinstance(result, Hit):
                    return result
                misses.append(result)
        return misses[0] if misses else Miss(_difference(entries[0]["recipe"], self._recipe))

    def remember(self, folder: RunFolder, node: Node) -> None:
        """Note that this folder has the result of the recipe."""
        entries = self._read_entries()
        copies = [each for each in entries if each["origin"] == node.origin]
        if copies and node.is_cached:
            entry = copies[0] | {"run": folder.name}
        else:
            entry = {
                "recipe": self._recipe,
                "run": folder.name,
                "origin": node.origin,
                "best": node.best,
                "variables": staleness.variables(Reads(folder)),
            }
        # The newest and the oldest copy stay known, in case this run is deleted.
        kept = [other for other in entries if other not in copies[1:-1]]
        with contextlib.suppress(OSError):  # it then runs again
            make_folder(self._file.parent)
            write_atomically(self._file, json.dumps([entry, *kept][:_MOST_ENTRIES]).encode())

    def _is_same_step(self, entry: dict[str, Any], job: str) -> bool:
        """Tell whether an entry is of this pipeline or has its code, and is no mere namesake."""
        return bool(
            entry["run"].startswith(f"{job}-") or entry["recipe"]["code"] == self._recipe["code"]
        )

    def _check(self, entry: dict[str, Any], is_vouched_for: bool) -> Hit | Miss:
        """Tell whether an entry's run is there, and all that it read is known and unchanged."""
        folder = self._home.folder(entry["run"])
        with_outputs = folders.with_outputs(folder, entry["best"])
        if not (with_outputs.path / MANIFEST).exists():
            return Miss(f"its earlier result was deleted with {entry['run']}")
        reads = Reads(folder)
        if not reads.reports or "setup" not in self._recipe:  # as in the clone of an old run
            return Miss(_NOT_KNOWN)
        if not is_vouched_for and (doubt := next(staleness.doubts(reads, with_outputs), None)):
            return Miss(f"{doubt}, so what it reads is not all known. `--cache` reuses it anyway")
        changes = itertools.chain(self._changed_state(entry, reads), staleness.changes(reads))
        changed = list(dict.fromkeys(itertools.islice(changes, _MOST_NAMED + 1)))
        if changed:
            more = " and more" if len(changed) > _MOST_NAMED else ""
            return Miss(f"{', '.join(changed[:_MOST_NAMED])}{more} changed")
        return Hit(folder, entry["origin"], entry["best"])

    def _changed_state(self, entry: dict[str, Any], reads: Reads) -> Iterator[str]:
        """Yield the variables, settings and seeds that differ, of those that the step has used."""
        before = entry["recipe"]
        now = self._recipe
        for name in _differing(entry["variables"], staleness.variables(reads)):
            yield f"the environment variable `{name}`"
        defaults = {
            library: default
            for report in reads.reports
            for library, default in report.default_settings.items()
        }
        for library in _differing(defaults | before["settings"], defaults | now["settings"]):
            if library in defaults:
                yield f"the settings of `{library}`"
        if any(report.draws for report in reads.reports):
            for generator in _differing(before["random"], now["random"]):
                yield f"the seed or the state of `{generator}`"

    def _read_entries(self) -> list[dict[str, Any]]:
        """Return the stored entries, the latest first."""
        try:
            return list(json.loads(self._file.read_bytes()))
        except (OSError, ValueError):
            return []


def _always_counts(recipe: Recipe) -> Recipe:
    return {name: section for name, section in recipe.items() if name not in _COUNTS_IF_USED}


def _differing(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name in {**now, **before} if before.get(name) != now.get(name)]


def _difference(before: Recipe, now: Recipe) -> str:
    """Return a clause that says how two recipes differ."""
    if "setup" not in before:  # stored by a version that did not watch
        return _NOT_KNOWN

    def differing(section: str) -> list[str]:
        return _differing(before.get(section, {}), now.get(section, {}))

    changed = ["its code"] if differing("code") else []
    for section in ("values", "files", "options"):
        changed += [f"`{name}`" for name in differing(section)]
    if not differing("options"):  # or else those are the cause
        changed += differing("setup")
    ran_again = []
    if before.get("after", {}).keys() == now.get("after", {}).keys():
        ran_again = differing("after")
    else:
        changed.append("`--after`")
    clauses = []
    if changed:
        clauses.append(f"{wording.listed(changed, 5)} changed")
    if ran_again:
        clauses.append(f"{wording.quoted(ran_again, 5)} ran again")
    return " and ".join(clauses)
