"""Remembers which run did a step, so that the same step need not be done again.

A recipe is all that a step's result depends on: digests, by section and then by name. Its section
"place" says which step it is for.
"""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..config.options import OPTIONS, PIPELINE_OPTIONS, START_OPTIONS, STEP_OPTIONS, Options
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

_REMEMBERED = 20  # versions of one step
_NO_PART_IN_THE_RESULT = {
    *STEP_OPTIONS,
    *PIPELINE_OPTIONS,
    *(name for name in START_OPTIONS if name != "on"),
    *("retries", "timeout", "start_timeout", "queue", "restart_policy", "parallel"),
}


def digest(value: Any) -> str:
    return digest_of(repr(value).encode(errors="backslashreplace"))[:24]


def first_recipe(
    bundle: Bundle, program: Program, options: Options, parameters: Mapping[str, Any]
) -> Recipe:
    """What is known before any step has run. Comments and layout are not a part of the code."""
    values = {name: _of_groups([group]) for group in bundle.groups for name in group["names"]}
    given = {*values, *program.overrides}  # the others are a part of the code
    values |= {name: digest(value) for name, value in parameters.items() if name in given}
    code = (program.meaning(), values.pop(FUNCTION_NAME, ""), sys.version_info[:2])
    modules = {module["path"]: module["blob"] for module in bundle.local_modules.values()}
    return {
        "code": {"code": digest(code)},
        "values": {name: value for name, value in values.items() if name not in options.param},
        "files": modules | {name: file["blob"] for name, file in bundle.files.items()},
        "options": {
            OPTIONS[name].flag: digest(value)
            for name, value in vars(options).items()
            if name not in _NO_PART_IN_THE_RESULT and value != getattr(Options, name, type(value)())
        },
    }


def with_step_inputs(recipe: Recipe, fed: list[step_inputs.StepInput]) -> Recipe:
    values = {p["name"]: digest([p["gathers"], *map(_of_groups, p["parts"])]) for p in fed}
    return recipe | {"values": recipe["values"] | values}


def _of_groups(groups: list[step_inputs.Group]) -> str:
    return digest(list(map(step_inputs.digests_of, groups)))


@dataclass
class Reusable:
    folder: RunFolder
    origin: str
    best: str | None


class Cache:
    """Of one step, gate or item. It only points at runs, and goes with them."""

    def __init__(self, home: Home, recipe: Recipe) -> None:
        self._home, self._recipe = home, recipe
        self._file = home.path / "steps" / f"{digest(sorted(recipe['place'].items()))}.json"

    def look_up(self) -> Reusable | str:
        """A result that still holds, or else why there is none."""
        entries, reasons = self._entries(), []
        for entry in (entry for entry in entries if entry["recipe"] == self._recipe):
            folder = self._home.folder(entry["run"])
            try:
                stamps = folders.manifest(folder, entry["best"])["files"]
            except (OSError, ValueError, KeyError):
                reasons.append(f"its earlier result went with {entry['run']}")
                continue
            changed = [path for path, stamp in stamps.items() if file_tracker.stamp(path) != stamp]
            if not changed:
                return Reusable(folder, entry["origin"], entry["best"])
            reasons.append(f"{wording.listed(changed, 3)} changed")
        if reasons or not entries:
            return next(iter(reasons), "it has not succeeded before")
        return _difference(entries[0]["recipe"], self._recipe)

    def remember(self, folder: RunFolder, node: Node) -> None:
        entry = {"recipe": self._recipe, "run": folder.name, "origin": node.origin}
        entries = self._entries()
        # Another holder stays known, in case this run is deleted.
        same = [e for e in entries if e["recipe"] == self._recipe and e["origin"] == node.origin]
        others = [e for e in entries if e not in same[1:-1]]
        with contextlib.suppress(OSError):  # it then runs again
            make_folder(self._file.parent)
            write_json(self._file, [entry | {"best": node.best}, *others][:_REMEMBERED])

    def _entries(self) -> list[dict[str, Any]]:
        try:
            return list(json.loads(self._file.read_bytes()))
        except (OSError, ValueError):
            return []


def _difference(before: Recipe, now: Recipe) -> str:
    def differing(section: str) -> list[str]:
        old, new = before.get(section, {}), now.get(section, {})
        return [name for name in {**new, **old} if old.get(name) != new.get(name)]

    changed = ["its code"] * len(differing("code"))
    named = ("values", "files", "options", "seeds")
    changed += [f"`{name}`" for section in named for name in differing(section)]
    is_same_order = before.get("after", {}).keys() == now.get("after", {}).keys()
    changed += ["`--after`"] * (not is_same_order)
    again = [f"`{title}`" for title in differing("after") if is_same_order]
    causes = [(changed, "changed"), (again, "ran again")]
    return " and ".join(f"{wording.listed(names, 5)} {verb}" for names, verb in causes if names)
