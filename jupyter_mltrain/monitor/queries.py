"""What a view can ask about a run. The server's routes and the widget's messages both lead here."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import Error, describe
from ..records import logs
from ..records.snapshot import Artifact
from ..views import artifacts, browser, curves, table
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
    """Return the curves between the steps `from` and `to`. `names` has a line for each metric."""
    between = None
    if "from" in arguments or "to" in arguments or "names" not in arguments:
        between = (_number(arguments, "from"), _number(arguments, "to"))
    names = str(arguments["names"]).split("\n") if "names" in arguments else None
    with live.lock:
        found = curves.of_run(live.snapshot(), browser.LIVE_POINTS, between, names)
        return [vars(curve) for curve in found]


def _artifact(live: LiveRun, arguments: Arguments) -> dict[str, Any]:
    """Return the content of the artifact of that `name`. Images take a `step`, or "all"."""
    artifact = _stored_artifact(live, arguments.get("name"))
    if artifact.steps and arguments.get("step") == "all":
        paths = {step: live.folder.inside(artifact.path_at(step)) for step in list(artifact.steps)}
        at_hand = {step: path for step, path in paths.items() if path.is_file()}
        return vars(artifacts.all_images(artifact, at_hand))
    step = _step(artifact, arguments)
    if artifact.steps and step is not None:
        path = live.folder.inside(artifact.path_at(step))
        if path.is_file() or live.snapshot().status.is_final:
            return vars(artifacts.one_image(artifact, step, _file(live, artifact, step)))
        return vars(artifacts.one_image(artifact, step, None))  # it is still in its pod
    with _reading(live, artifact):
        return vars(artifacts.content(artifact, _file(live, artifact)))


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
        return _artifact_download(live, arguments)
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


def _artifact_download(live: LiveRun, arguments: Arguments) -> tuple[Path | bytes, str]:
    """Return an artifact's file, the image of a `step`, or a table in the `format` "csv"."""
    artifact = _stored_artifact(live, arguments["artifact"])
    step = _step(artifact, arguments)
    path = _file(live, artifact, step)
    if arguments.get("format") == "csv" and artifact.kind in artifacts.TABULAR:
        with _reading(live, artifact):
            text = artifacts.as_csv(artifact.kind, path)
        return text.encode(errors="replace"), artifacts.filename(artifact, ".csv")
    return path, artifacts.filename(artifact, None if step is None else f"-{step}.png")


def _stored_artifact(live: LiveRun, name: Any) -> Artifact:
    for artifact in live.snapshot().artifacts:
        if artifact.name == name and artifact.kind != "tensorboard":
            return artifact
    hint = f"`mltrain show {live.name}` lists its artifacts."
    raise Error("no-such-artifact", f"{live.name} has no stored artifact `{name}`.", hint)


def _step(artifact: Artifact, arguments: Arguments) -> int | None:
    """Return the step that is asked for of a series of images, or else its last."""
    if not artifact.steps:
        return None
    step = int(_number(arguments, "step")) if "step" in arguments else artifact.steps[-1]
    if step not in artifact.steps:
        hint = f"Its steps go from {artifact.steps[0]} to {artifact.steps[-1]}."
        raise Error("no-such-artifact", f"`{artifact.name}` has no image for step {step}.", hint)
    return step


def _file(live: LiveRun, artifact: Artifact, step: int | None = None) -> Path:
    path = live.folder.inside(artifact.path if step is None else artifact.path_at(step))
    if not (path.is_file() or live.snapshot().status.is_final):
        message = f"`{artifact.name}` is large, and comes from the cluster when the run ends."
        raise Error("no-such-artifact", message, "Open it then.")
    if not path.is_file():
        raise live.folder.damaged(f"the file of `{artifact.name}` is missing")
    return path


@contextlib.contextmanager
def _reading(live: LiveRun, artifact: Artifact) -> Iterator[None]:
    """Report an artifact whose file is not what its kind says as damage."""
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise live.folder.damaged(f"`{artifact.name}` cannot be read ({describe(error)})") from None


def _number(arguments: Arguments, name: str) -> float:
    """Return an argument as a finite number, or raise `bad-request`."""
    try:
        number = float(arguments[name])
    except (KeyError, TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise Error("bad-request", f"`{name}` must be a number.", "See docs/server.md.")
    return number
