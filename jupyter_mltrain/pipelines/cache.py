"""Remembers which run did a step, so that the same step need not be done again.

A recipe is all that a step's result depends on: digests, by section and then by name. Its section
"place" says which step it is for. Recipes are stored, so a change in how one is made has every
step run again.
"""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..config.options import OPTIONS, Options
from ..records.folder import RunFolder
from ..records.home import Home
from ..records.steps import Node
from ..runtime import step_inputs
from ..runtime.bundle import FUNCTION_NAME, Bundle, Program
from ..runtime.execution import file_tracker
from ..runtime.files import make_folder, write_json
from ..runtime.values.blobs import digest_of
from ..views import wording
from . import folders

Recipe = dict[str, dict[str, str]]

_MOST_ENTRIES = 20  # for one step


def digest(value: Any) -> str:
    """Return a short digest of a value's `repr`."""
    return digest_of(repr(value).encode(errors="backslashreplace"))[:24]


def first_recipe(
    bundle: Bundle, program: Program, options: Options, parameters: Mapping[str, Any]
) -> Recipe:
    """Return as much of a recipe as is known before any step has run."""
    values = {name: _digest_groups([group]) for group in bundle.groups for name in group["names"]}
    given = {*values, *program.overrides}  # the other parameters are a part of the code
    values |= {name: digest(value) for name, value in parameters.items() if name in given}
    function = values.pop(FUNCTION_NAME, "")
    code = (program.meaning(), function, sys.version_info[:2])  # without comments and layout
    modules = {module["path"]: module["blob"] for module in bundle.local_modules.values()}
    return {
        "code": {"code": digest(code)},
        "values": {name: value for name, value in values.items() if name not in options.param},
        "files": modules | {name: file["blob"] for name, file in bundle.files.items()},
        "options": _digest_options(options),
    }


def with_step_inputs(recipe: Recipe, inputs: list[step_inputs.StepInput]) -> Recipe:
    """Return the recipe with the values that come from earlier steps."""
    values = dict(recipe["values"])
    for step_input in inputs:
        parts = [_digest_groups(groups) for groups in step_input["parts"]]
        values[step_input["name"]] = digest([step_input["gathers"], *parts])
    return recipe | {"values": values}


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

    def look_up(self) -> Hit | Miss:
        """Return the latest result that still holds, or else why there is none."""
        entries = self._read_entries()
        if not entries:
            return Miss("it has not succeeded before")
        misses = []
        for entry in entries:
            if entry["recipe"] == self._recipe:
                result = self._check(entry)
                if isinstance(result, Hit):
                    return result
                misses.append(result)
        return misses[0] if misses else Miss(_difference(entries[0]["recipe"], self._recipe))

    def remember(self, folder: RunFolder, node: Node) -> None:
        """Note that this folder has the result of the recipe."""
        entry = {
            "recipe": self._recipe,
            "run": folder.name,
            "origin": node.origin,
            "best": node.best,
        }
        entries = self._read_entries()
        copies = [e for e in entries if e["recipe"] == self._recipe and e["origin"] == node.origin]
        # The newest and the oldest copy stay known, in case this run is deleted.
        kept = [other for other in entries if other not in copies[1:-1]]
        with contextlib.suppress(OSError):  # it then runs again
            make_folder(self._file.parent)
            write_json(self._file, [entry, *kept][:_MOST_ENTRIES])

    def _check(self, entry: dict[str, Any]) -> Hit | Miss:
        """Tell whether an entry's run is still there, and the files that it used are unchanged."""
        folder = self._home.folder(entry["run"])
        try:
            stamps = folders.manifest(folder, entry["best"])["files"]
        except (OSError, ValueError, KeyError):
            return Miss(f"its earlier result went with {entry['run']}")
        changed = [path for path, stamp in stamps.items() if file_tracker.stamp(path) != stamp]
        if changed:
            return Miss(f"{wording.listed(changed, 3)} changed")
        return Hit(folder, entry["origin"], entry["best"])

    def _read_entries(self) -> list[dict[str, Any]]:
        """Return the stored entries, the latest first."""
        try:
            return list(json.loads(self._file.read_bytes()))
        except (OSError, ValueError):
            return []


def _difference(before: Recipe, now: Recipe) -> str:
    """Return a clause that says how two recipes differ."""

    def differing(section: str) -> list[str]:
        old, new = before.get(section, {}), now.get(section, {})
        return [name for name in {**new, **old} if old.get(name) != new.get(name)]

    changed = ["its code"] if differing("code") else []
    for section in ("values", "files", "options", "seeds"):
        changed += [f"`{name}`" for name in differing(section)]
    ran_again = []
    if before.get("after", {}).keys() == now.get("after", {}).keys():
        ran_again = [f"`{title}`" for title in differing("after")]
    else:
        changed.append("`--after`")
    clauses = []
    if changed:
        clauses.append(f"{wording.listed(changed, 5)} changed")
    if ran_again:
        clauses.append(f"{wording.listed(ran_again, 5)} ran again")
    return " and ".join(clauses)
