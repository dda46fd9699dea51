"""Where a run is reported to: an MLflow server, or the URL of an alert.

A destination may hold credentials, so it is a private file of the home folder. A run's record has
only its name, which clones and schedules take with them and which means nothing in another home.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import json
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ..config.options import MLFLOW, Options
from ..errors import Error
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..runtime.files import make_folder, write_json
from ..runtime.masking import Masker
from ..runtime.values import mlflow_state

ALERT = "alert"

_FOLDER = "destinations"
_OPTIONS = {MLFLOW: "track", ALERT: "notify"}  # the keys of a record's options, by kind
_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}")


@dataclass(frozen=True)
class Destination:
    """An MLflow experiment, or somewhere that Apprise can send to."""

    kind: str
    url: str = ""  # of an alert
    env: dict[str, str] = field(default_factory=dict)  # MLflow's settings
    folder: str = "/"  # where MLflow's relative paths start

    def key(self, home: Home) -> str:
        """Return what sets it apart from a run's other destinations, and gives nothing away."""
        return f"{self.kind}-{home.sign(self.url)[:8]}"

    def masker(self) -> Masker:
        return Masker.of(self.env, os.environ, also=[self.url])


def of_options(options: Options) -> list[Destination]:
    """Return the destinations that the options name. Raise if one cannot be used."""
    found = [_of_alert(url) for url in dict.fromkeys(options.notify)]
    return [*found, of_mlflow()] if options.track == MLFLOW else found


def of_mlflow() -> Destination:
    """Return the server and the experiment that MLflow's own settings name at this moment."""
    if MLFLOW not in sys.modules and importlib.util.find_spec(MLFLOW) is None:
        message = "Tracking needs MLflow, which is not installed."
        raise Error("missing-package", message, "Run `pip install mlflow`.")
    return Destination(MLFLOW, env=mlflow_state.variables(), folder=str(Path.cwd()))


def _of_alert(url: str) -> Destination:
    import apprise

    if not apprise.Apprise().add(url):
        raise Error(
            "bad-option",
            "`--notify` has a URL that Apprise cannot use.",
            "Apprise's documentation gives the form for each service, such as "
            "slack://TOKEN_A/TOKEN_B/TOKEN_C or mailto://USER:PASSWORD@example.com.",
        )
    return Destination(ALERT, url)


def add_to(home: Home, draft: Record, destinations: list[Destination]) -> Record:
    """Store the destinations, and return a record that names them. Call it in `home.adding()`."""
    names: dict[str, list[str]] = {}
    for destination in destinations:
        data = dataclasses.asdict(destination)
        name = f"{destination.kind}-{home.sign(json.dumps(data, sort_keys=True))[:16]}"
        write_json(make_folder(home.path / _FOLDER) / name, data)
        names.setdefault(_OPTIONS[destination.kind], []).append(name)
    return dataclasses.replace(draft, options=draft.options | names)


def of_record(home: Home, record: Record) -> dict[str, Destination]:
    """Return those of a run's destinations that this home folder has, by name."""
    found = {}
    for name in _names_in(record):
        with contextlib.suppress(FileNotFoundError):
            found[name] = Destination(**json.loads((home.path / _FOLDER / name).read_bytes()))
    return found


def remove_unused(home: Home) -> None:
    """Delete the destinations that no run or schedule names. Call it within `home.cleaning()`."""
    unused = {path.name: path for path in (home.path / _FOLDER).glob("*")}
    for folder in (*map(RunFolder, home.schedules.glob("*/")), *home.folders()):
        if not unused:
            return
        with contextlib.suppress(Error):
            for name in _names_in(folder.read_record()):
                unused.pop(name, None)
    for path in unused.values():
        path.unlink(missing_ok=True)


def _names_in(record: Record) -> list[str]:
    names = (name for key in _OPTIONS.values() for name in record.options.get(key) or ())
    return [name for name in names if _NAME.fullmatch(name)]
