"""Defaults for options. Strongest first: `MLTRAIN_*`, profile, project's file, user's file."""

from __future__ import annotations

import os
import stat
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from ..errors import Error, did_you_mean
from . import parsers
from .options import OPTIONS, Option, Options, read_options

FILE_NAME = "mltrain.toml"
TARGETS = ("local", "cluster")

_LARGEST_FILE = 1 << 20
_FILES = ("include", "pod_template")  # relative to the settings file that names them
_OWN_DEFAULTS = {"warm": True, "warm_idle": 600.0, "headless": None}
SETTINGS = {
    option.name: option
    for option in (
        *(option for option in OPTIONS.values() if option.is_setting),
        Option(
            "warm", "", "Fork replicas from a server that has imported the framework.", parsers.flag
        ),
        Option(
            "warm_idle", "TIME", "How long that server waits for another run.", parsers.duration
        ),
        Option("headless", "", "Whether nobody watches the notebook. Detected.", parsers.flag),
    )
}


class Setting(NamedTuple):
    value: Any
    source: str


@dataclass
class Settings:
    found: dict[str, Setting] = field(default_factory=dict)
    profiles: dict[str, dict[str, Setting]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> Any:
        return self.get(name).value

    def get(self, name: str) -> Setting:
        default = _OWN_DEFAULTS[name] if name in _OWN_DEFAULTS else getattr(Options(), name)
        return self.found.get(name, Setting(default, "default"))


def resolve(given: Mapping[str, Any], folder: Path) -> tuple[Options, Settings]:
    """The options of a run that is started from `folder`. `on` is a target, never a profile."""
    options = read_options(given)
    settings = load(folder, options.pop("on", None))
    merged = {name: found.value for name, found in settings.found.items() if name in OPTIONS}
    for name, value in options.items():
        merged[name] = {**merged.get(name, {}), **value} if isinstance(value, dict) else value
    return Options(**merged), settings


def load(folder: Path, on: str | None = None) -> Settings:
    settings = Settings()
    user_file = platformdirs.user_config_path("mltrain") / FILE_NAME
    nearby = (parent / FILE_NAME for parent in (folder, *folder.parents))
    project_file = next((path for path in nearby if _is_usable(path, settings)), None)
    for path in (user_file if _is_usable(user_file, settings) else None, project_file):
        if path:
            _read_file(path, settings)
    variables = _read_environment()
    chosen = Setting(on, "--on") if on else variables.pop("on", settings.get("on"))
    variables.pop("on", None)
    settings.found |= _profile(chosen, settings.profiles) | variables
    return settings


def _profile(chosen: Setting, profiles: dict[str, dict[str, Setting]]) -> dict[str, Setting]:
    name = chosen.value
    if name not in (*TARGETS, *profiles):
        raise Error(
            "bad-option",
            f"`--on {name}` is neither a target nor a profile.",
            f"{did_you_mean(name, [*TARGETS, *profiles])}Use `local` or `cluster`, or add "
            f"`[profiles.{name}]` to {FILE_NAME}.",
        )
    target = chosen if name in TARGETS else Setting("cluster", f"profile {name}")
    return {"on": target, **profiles.get(name, {})}


def _is_usable(path: Path, settings: Settings) -> bool:
    """Settings choose code to run, so a file that others control is passed over."""
    try:
        status = path.stat()
    except OSError:
        return False
    if not stat.S_ISREG(status.st_mode):
        return False
    if status.st_uid not in (0, os.getuid()):
        settings.warnings.append(f"{path} is ignored: another user owns it.")
    elif status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and _is_shared(status)):
        settings.warnings.append(f"{path} is ignored: others can write it. Run `chmod go-w` on it.")
    else:
        return True
    return False


def _is_shared(status: os.stat_result) -> bool:
    """Many systems give each user a group of their own, and make files writable by it."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(status.st_gid), pwd.getpwuid(status.st_uid)
    except KeyError:
        return True
    return group.gr_name != user.pw_name or bool(set(group.gr_mem) - {user.pw_name})


def _read_file(path: Path, settings: Settings) -> None:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is larger than 1 MiB")
        text = parsers.file_text(path)
        table = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except (OSError, ValueError, RecursionError) as error:
        hint = "Mend it: it must be TOML, saved as UTF-8."
        raise Error("bad-settings", f"{path} cannot be read: {error}.", hint) from None
    profiles = table.pop("profiles", {})
    if not isinstance(profiles, dict) or not all(isinstance(p, dict) for p in profiles.values()):
        hint = "Write each as `[profiles.NAME]`."
        raise Error("bad-settings", f"`profiles` in {path} does not hold tables.", hint)
    settings.found |= _read_table(table, str(path), path.parent)
    for name, profile in profiles.items():
        found = _read_table(profile, f"profile {name} of {path}", path.parent)
        if "on" in found:
            Option("on", "", "", parsers.one_of(*TARGETS)).read(
                found["on"].value, f"`on` in {name}"
            )
        settings.profiles.setdefault(name, {}).update(found)


def _read_table(table: dict[str, Any], source: str, folder: Path) -> dict[str, Setting]:
    found = {}
    for key, value in table.items():
        option = SETTINGS.get(key.replace("-", "_"))
        if option is None:
            raise Error(
                "bad-settings",
                f"`{key}` in {source} is not a setting.",
                f"{did_you_mean(key, [*SETTINGS, 'profiles'])}The settings are: "
                f"{', '.join(SETTINGS)}.",
            )
        if option.name in _FILES:
            value = _from_folder(folder, value)
        found[option.name] = Setting(option.read(value, f"`{key}` in {source}"), source)
    return found


def _from_folder(folder: Path, paths: Any) -> Any:
    if isinstance(paths, list):
        return [_from_folder(folder, path) for path in paths]
    return str(folder / paths) if isinstance(paths, str) and paths[:1] not in ("", "~") else paths


def _read_environment() -> dict[str, Setting]:
    found = {}
    for option in SETTINGS.values():
        variable = f"MLTRAIN_{option.name.upper()}"
        if os.environ.get(variable):
            found[option.name] = Setting(option.read(os.environ[variable], variable), variable)
    return found
