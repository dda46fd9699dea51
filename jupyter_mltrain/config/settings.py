"""Reads the settings, which are the defaults for options.

Each source overrides those after it: `MLTRAIN_*` variables, the profile, the project's file, and
the user's file.
"""

from __future__ import annotations

import dataclasses
import difflib
import os
import re
import stat
import sys
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from ..errors import Error, did_you_mean
from . import parsers, values
from .options import BACKENDS, OPTIONS, SEARCH_OPTIONS, Option, Options, read_options
from .pipeline import STEP
from .search import EXPERIMENT
from .words import with_straight_quotes

FILE_NAME = "mltrain.toml"

_LARGEST_FILE = 1 << 20
_PATH_SETTINGS = ("include", "pod_template")  # relative to the settings file that names them
VARIABLE_PREFIX = "MLTRAIN_"
# The variables that other parts of the product read.
_OTHER_VARIABLES = re.compile(
    rf"{VARIABLE_PREFIX}(HOME|NCCL|SHARED_MEMORY|RUN_FOLDER|EVENT_READER|(SUBMITTER|POD(?!_TEMP))_\w+)"
)
# Kubernetes gives a pod such variables for each Service, whose name may start as ours do.
_SERVICE_VARIABLE = re.compile(r"\w+_(SERVICE_HOST|SERVICE_PORT\w*|PORT|PORT_\d+_\w+)")
_OBJECTIVES = ("minimize", "maximize")
_NON_OPTION_DEFAULTS = {"warm": True, "warm_idle": 600.0, "headless": None}
SETTINGS = {
    option.name: option
    for option in (
        *(option for option in OPTIONS.values() if option.is_setting),
        Option("warm", "", "Start jobs sooner by keeping the framework imported.", parsers.flag),
        Option("warm_idle", "TIME", "How long it stays imported after a run.", parsers.duration),
        Option("headless", "", "Whether the notebook is unattended. It is detected.", parsers.flag),
    )
}


class Setting(NamedTuple):
    """A setting's value, and where it came from."""

    value: Any
    source: str


@dataclass
class Settings:
    """The settings and profiles that were found, with warnings about what was ignored."""

    found: dict[str, Setting] = field(default_factory=dict)
    profiles: dict[str, dict[str, Setting]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> Any:
        return self.get(name).value

    def print_warnings(self) -> None:
        for warning in self.warnings:
            print(f"Warning: {warning}", file=sys.stderr)

    def add(self, stronger: dict[str, Setting]) -> None:
        """Put these settings over the others. An objective replaces one of either direction."""
        if stronger.keys() & _OBJECTIVES:
            self.found = _without(self.found, _OBJECTIVES)
        self.found |= stronger

    def get(self, name: str) -> Setting:
        """Return a setting as it was found, or else its default."""
        if name in self.found:
            return self.found[name]
        if name in _NON_OPTION_DEFAULTS:
            return Setting(_NON_OPTION_DEFAULTS[name], "default")
        return Setting(getattr(Options(), name), "default")


def resolve(given: Mapping[str, Any], folder: Path) -> tuple[Options, Settings]:
    """Merge the given options over the settings of `folder`, and return both.

    In the result, `on` is always a target, and never a profile.
    """
    options = read_options(given)
    settings = load(folder, options.pop("on", None))
    merged = {name: found.value for name, found in settings.found.items() if name in OPTIONS}
    if "resume" in options:  # the earlier search has the defaults
        merged = _without(merged, SEARCH_OPTIONS)
    if options.keys() & _OBJECTIVES:
        merged = _without(merged, _OBJECTIVES)
    for name, value in options.items():
        if isinstance(value, dict):
            merged[name] = {**merged.get(name, {}), **value}
        else:
            merged[name] = value
    return Options(**merged), settings


def _without(named: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in named.items() if name not in names}


def for_kind(options: Options, kind: str) -> Options:
    """Return the options without the settings that are meant for other kinds of run."""
    others = [] if kind == EXPERIMENT else list(SEARCH_OPTIONS)
    if kind in (EXPERIMENT, STEP) or options.schedule:
        others.append("keep_warm")
    defaults = Options()
    return dataclasses.replace(options, **{name: getattr(defaults, name) for name in others})


def load(folder: Path, on: str | None = None) -> Settings:
    """Read the settings that apply in `folder`. `on` is the target or profile of `--on`."""
    settings = Settings()
    project_file = _find_project_file(folder, settings)
    user_file = platformdirs.user_config_path("mltrain") / FILE_NAME
    if _is_usable(user_file, settings):
        _read_file(user_file, settings)
    if project_file:
        _read_file(project_file, settings)
    variables = _read_environment()
    settings.warnings += _ignored_variables()
    chosen = variables.pop("on", settings.get("on"))
    if on:
        chosen = Setting(on, "--on")
    settings.add(_profile(chosen, settings.profiles))
    settings.add(variables)
    return settings


def _find_project_file(folder: Path, settings: Settings) -> Path | None:
    """Return the nearest usable settings file in `folder` or above it."""
    for parent in (folder, *folder.parents):
        if _is_usable(parent / FILE_NAME, settings):
            return parent / FILE_NAME
    return None


def _profile(chosen: Setting, profiles: dict[str, dict[str, Setting]]) -> dict[str, Setting]:
    """Return the settings that the chosen target or profile stands for."""
    name = chosen.value
    if name not in (*BACKENDS, *profiles):
        backends = " or ".join(f"`{backend}`" for backend in BACKENDS)
        raise Error(
            "bad-option",
            f"`--on {name}` names neither a place to run nor a profile.",
            f"{did_you_mean(name, [*BACKENDS, *profiles])}Use {backends}, or add "
            f"`[profiles.{name}]` to {FILE_NAME}.",
        )
    target = chosen if name in BACKENDS else Setting("cluster", f"profile {name}")
    return {"on": target, **profiles.get(name, {})}


def _is_usable(path: Path, settings: Settings) -> bool:
    """Return whether `path` is a file that no other user controls, and warn if one does.

    Settings choose what code runs, so such a file cannot be trusted.
    """
    try:
        status = path.stat()
    except OSError:
        return False
    if not stat.S_ISREG(status.st_mode):
        return False
    if status.st_uid not in (0, os.getuid()):
        settings.warnings.append(f"{path} is ignored: another user owns it.")
        return False
    is_group_writable = status.st_mode & stat.S_IWGRP and not _has_pods_group(path, status)
    if status.st_mode & stat.S_IWOTH or (is_group_writable and _is_group_shared(status)):
        settings.warnings.append(f"{path} is ignored: others can write it. Run `chmod go-w` on it.")
        return False
    return True


def _has_pods_group(path: Path, status: os.stat_result) -> bool:
    """Return whether the file has the `fsGroup` of the pod that we are in.

    At each start, Kubernetes gives a volume's files to that group, lets it write them, and sets
    the group bit of the folders. The group stands for the pod, so its members are not others.
    """
    folder = path.parent.stat()
    is_marked = bool(folder.st_mode & stat.S_ISGID) and folder.st_gid == status.st_gid
    is_ours = status.st_gid in (os.getgid(), *os.getgroups())
    return "KUBERNETES_SERVICE_HOST" in os.environ and is_marked and is_ours


def _is_group_shared(status: os.stat_result) -> bool:
    """Return whether the file's group may have members besides the file's owner.

    Many systems give each user a group of their own, and make files writable by it.
    """
    import grp
    import pwd

    try:
        group = grp.getgrgid(status.st_gid)
        user = pwd.getpwuid(status.st_uid)
    except KeyError:
        return True
    return group.gr_name != user.pw_name or bool(set(group.gr_mem) - {user.pw_name})


def _read_file(path: Path, settings: Settings) -> None:
    """Add a file's settings and profiles to `settings`, over those that are there."""
    table = _read_toml(path)
    profiles = table.pop("profiles", {})
    if not isinstance(profiles, dict) or not all(isinstance(p, dict) for p in profiles.values()):
        hint = "Write each as `[profiles.NAME]`."
        raise Error("bad-settings", f"`profiles` in {path} does not hold tables.", hint)
    settings.add(_read_table(table, str(path), path.parent))
    for name, profile in profiles.items():
        found = _read_table(profile, f"profile {name} of {path}", path.parent)
        if "on" in found:
            # A profile names a target, and never another profile.
            target = Option("on", "", "", parsers.one_of(*BACKENDS))
            target.read(found["on"].value, f"`on` in {name}")
        settings.profiles.setdefault(name, {}).update(found)


def _read_toml(path: Path) -> dict[str, Any]:
    """Parse a settings file, or raise `bad-settings`."""
    text = ""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is larger than 1 MiB")
        text = parsers.file_text(path)
        return tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        hint = 'Write it as TOML, with text in quotes as in memory = "4Gi", and save it as UTF-8.'
        if text != with_straight_quotes(text):
            hint = 'Replace its curly quotes by straight ones, as in memory = "4Gi".'
        raise Error("bad-settings", f"{path} cannot be read: {error}.", hint) from None


def _read_table(table: dict[str, Any], source: str, folder: Path) -> dict[str, Setting]:
    """Parse a TOML table of settings. Relative paths in it start at `folder`."""
    found = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        option = SETTINGS.get(name)
        if option is None:
            hint = _advice(name, did_you_mean(key.lower(), [*SETTINGS, "profiles"]))
            raise Error("bad-settings", f"`{key}` in {source} is not a setting.", hint)
        if option.name in _PATH_SETTINGS:
            value = _from_folder(folder, value)
        found[option.name] = Setting(option.read(value, f"`{key}` in {source}"), source)
    return found


def _from_folder(folder: Path, paths: Any) -> Any:
    """Join relative paths to `folder`, and leave other values for the option's parser."""
    if isinstance(paths, list):
        return [_from_folder(folder, path) for path in paths]
    if isinstance(paths, str) and paths and not paths.startswith("~"):
        return str(folder / paths)
    return paths


def _advice(name: str, suggestion: str) -> str:
    """Return the hint for a name that is not a setting."""
    option = OPTIONS.get(name) or OPTIONS.get(f"{name}_")
    if option and not option.is_setting:
        return f"It cannot be a default. Add `{option.flag}` to the run that needs it."
    return f"{suggestion}The settings are the options of `mltrain run`, without the two dashes."


def _read_environment() -> dict[str, Setting]:
    """Return the settings that `MLTRAIN_*` variables give."""
    found = {}
    for variable, option in _variables().items():
        text = os.environ.get(variable, "").strip()
        text = values.unquoted(text) or text  # a file of variables may leave its quotes on
        if text:
            found[option.name] = Setting(option.read(text, variable), variable)
    return found


def _variables() -> dict[str, Option]:
    return {VARIABLE_PREFIX + name.upper(): option for name, option in SETTINGS.items()}


def _ignored_variables() -> list[str]:
    """Return a warning for each `MLTRAIN_*` variable that nothing reads."""
    known = _variables()
    warnings = []
    for variable, text in sorted(os.environ.items()):
        is_read = variable in known or _OTHER_VARIABLES.fullmatch(variable)
        if "KUBERNETES_SERVICE_HOST" in os.environ and _SERVICE_VARIABLE.fullmatch(variable):
            continue
        if text and variable.upper().startswith(VARIABLE_PREFIX) and not is_read:
            name = variable[len(VARIABLE_PREFIX) :].lower()
            close = difflib.get_close_matches(name, [*SETTINGS, "home"], n=1, cutoff=0.7)
            hint = _advice(
                name, f"Did you mean {VARIABLE_PREFIX}{close[0].upper()}? " if close else ""
            )
            warnings.append(f"{variable} is ignored: it is not a setting. {hint}")
    return warnings
