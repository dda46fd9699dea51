"""What a view can ask about a run. The server's routes and the widget's messages both lead here."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import Error, describe
from ..records import logs
from ..records.snapshot import Artifact
from ..views import artifacts, browser, table
from ..views.model import LogPage
from . import provenance, stacks
from .live import LiveRun

PAGE_LINES = 500

_MOST_CURVES = 200

Arguments = Mapping[str, Any]


def _logs(live: LiveRun, arguments: Arguments) -> dict[str, Any]:
    """Return a page of a replica's log: the lines `before` an offset, or those of a `search`."""
    replica = live.replica_names(arguments.get("replica"))[0]
    path = live.folder.log_file(replica)
    search = arguments.get("search")
    if search:
        lines, matches = logs.search(path, str(search), PAGE_LINES)
        return asdict(LogPage(replica, lines, 0, matches))
    before = max(int(_number(arguments, "before")), 0) if "before" in arguments else None
    lines, start = logs.page(path, PAGE_LINES, before)
    return asdict(LogPage(replica, lines, start, None))


def _curves(live: LiveRun, arguments: Arguments) -> list[dict[str, Any]]:
    """Return the curves of the metrics between the steps `from` and `to`."""
    between = (_number(arguments, "from"), _number(arguments, "to"))
    with live.lock:
        curves = browser.curves(live.snapshot(), browser.LIVE_POINTS, between)
        return [vars(curve) for curve in curves]


def _artifact(live: LiveRun, arguments: Arguments) -> dict[str, Any]:
    """Return the content of the artifact of that `name`."""
    artifact, path = _artifact_file(live, arguments.get("name"))
    try:
        return vars(artifacts.content(artifact, path))
    except (ValueError, KeyError, TypeError) as error:
        raise live.folder.damaged(f"`{artifact.name}` cannot be read ({describe(error)})") from None


def _trials(live: LiveRun, arguments: Arguments) -> dict[str, Any]:
    """Return the rows of the trials that have changed `since` a revision."""
    since = _number(arguments, "since") if "since" in arguments else 0
    with live.lock:
        state = live.trials()
        changed = [trial for trial in state.trials.values() if trial.revision > since]
        rows = [vars(row) for row in browser.trial_rows(state, changed)]
        return {"rows": rows, "revision": state.revision}


def _trial_curves(live: LiveRun, arguments: Arguments) -> dict[str, Any]:
    """Return the curves of the trials that have these `keys`."""
    keys = str(arguments.get("keys", "")).split(",")[:_MOST_CURVES]
    with live.lock:
        trials = live.trials().trials
        return {
            key: [vars(curve) for curve in browser.trial_curves(trials[key])]
            for key in keys
            if key in trials
        }


def _code_changes(live: LiveRun, arguments: Arguments) -> list[str]:
    """Return the lines of the diff that leads `from` another run's code to this one's."""
    other = LiveRun(live.home, live.home.find(str(arguments.get("from", ""))))
    return provenance.code_changes(other, live)


QUERIES: dict[str, Callable[[LiveRun, Arguments], Any]] = {
    "logs": _logs,
    "curves": _curves,
    "artifact": _artifact,
    "trials": _trials,
    "trial-curves": _trial_curves,
    "stacks": lambda live, arguments: stacks.of_run(live, arguments.get("replica")),
    "provenance": lambda live, _: vars(provenance.view(live)),
    "code-changes": _code_changes,
    "data-changes": lambda live, _: list(map(vars, provenance.findings_for_a_clone(live))),
    "output": lambda live, _: live.mime_bundle(),
}


def download(live: LiveRun, arguments: Arguments) -> tuple[Path | bytes, str]:
    """Return an `artifact`, a `replica`'s log or a search's `trials`, with a name for its file."""
    if "trials" in arguments:
        with live.lock:
            state = live.trials()
            text = table.as_csv(state, list(state.trials.values()))
        return text.encode(errors="replace"), f"{live.name}.csv"
    if "artifact" in arguments:
        artifact, path = _artifact_file(live, arguments["artifact"])
        return path, artifacts.filename(artifact)
    replica = live.replica_names(arguments.get("replica"))[0]
    return live.folder.log_file(replica), f"{live.name}-{replica}.log"


def download_as_url(live: LiveRun, arguments: Arguments) -> dict[str, str]:
    """Return a download as a data URL, for pages that have no server to fetch it from."""
    data, filename = download(live, arguments)
    if isinstance(data, Path):
        if logs.size(data) > artifacts.LARGEST_SHOWN:
            raise Error("too-large", f"{filename} is too large to send here.", f"It is at {data}.")
        data = data.read_bytes() if data.exists() else b""
    return {"url": artifacts.data_url(data), "filename": filename}


def _artifact_file(live: LiveRun, name: Any) -> tuple[Artifact, Path]:
    """Return the stored artifact of that name, and its file."""
    for artifact in live.snapshot().artifacts:
        if artifact.name == name and artifact.kind != "tensorboard":
            path = live.folder.inside(artifact.path)
            if not (path.is_file() or live.snapshot().status.is_final):
                message = f"`{name}` is large, and comes from the cluster when the run ends."
                raise Error("no-such-artifact", message, "Open it then.")
            if not path.is_file():
                raise live.folder.damaged(f"the file of `{name}` is missing")
            return artifact, path
    hint = f"`mltrain show {live.name}` lists its artifacts."
    raise Error("no-such-artifact", f"{live.name} has no stored artifact `{name}`.", hint)


def _number(arguments: Arguments, name: str) -> float:
    """Return an argument as a finite number, or raise `bad-request`."""
    try:
        number = float(arguments[name])
    except (KeyError, TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise Error("bad-request", f"`{name}` must be a number.", "See docs/server.md.")
    return number
