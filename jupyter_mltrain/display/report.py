"""Writes a run as one HTML file that needs no server and no network."""

from __future__ import annotations

import json
from dataclasses import asdict
from html import escape
from typing import Any

from ..errors import Error
from ..monitor import queries
from ..monitor.live import LiveRun
from ..records import logs
from ..views import browser, static, table
from ..views.model import LogPage

_LOG_LINES = 20_000
_PART_LOG_LINES = 500  # of a trial or a step
_MOST_TRIALS = 20  # that can be opened
_MOST_CURVES = 1000
_MOST_STEPS = 200

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)


def render(live: LiveRun) -> str:
    """Return the page. labextension/src/report.tsx reads the data in it."""
    data = _data_with_parts(live, _LOG_LINES)
    data |= {"plotly": static.script("plotly"), "script": static.script("report")}
    # With no "<" left in it, nothing in the data can end its element.
    payload = json.dumps(data).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(live.name)}</title>
<body><main id="report">{live.mime_bundle()["text/html"]}</main>
<script type="application/json" id="data">{payload}</script>
<script type="module">
const data = JSON.parse(document.getElementById("data").textContent);
const url = URL.createObjectURL(new Blob([data.script], {{ type: "text/javascript" }}));
(await import(url)).show(data, document.getElementById("report"));
</script>
"""


def _data_with_parts(live: LiveRun, log_lines: int) -> dict[str, Any]:
    """Return the data of a run, with that of its trials or its steps."""
    data = _run_data(live, log_lines, with_artifacts=True)
    if live.record.search:
        data["search"] = _search_data(live)
    if live.record.is_pipeline:
        keys = [node.key for node in live.steps().nodes.values() if node.has_run]
        data["steps"] = {
            f"{live.name}-{key}": _data_with_parts(live.step(key), _PART_LOG_LINES)
            for key in keys[:_MOST_STEPS]
        }
    return data


def _run_data(live: LiveRun, log_lines: int, *, with_artifacts: bool) -> dict[str, Any]:
    """Return the view, the logs and the artifacts of one run."""
    view = live.view()
    view.notebook = None  # a report is for passing on, and the path is of no use elsewhere
    replicas = [] if live.record.is_pipeline else live.replica_names()
    artifacts = view.artifacts if with_artifacts else []
    return {
        "view": asdict(view),
        "logs": {replica: _log_data(live, replica, log_lines) for replica in replicas},
        "artifacts": [
            _artifact_data(live, artifact.name)
            for artifact in artifacts
            if artifact.kind != "tensorboard"
        ],
    }


def _log_data(live: LiveRun, replica: str, count: int) -> dict[str, Any]:
    lines, start = logs.page(live.folder.log_file(replica), count)
    return asdict(LogPage(replica, lines, start, matches=None))


def _search_data(live: LiveRun) -> dict[str, Any]:
    """Return every row of a search, and more of its leading trials and its first failures."""
    state = live.trials()
    included = [*table.leading(state, _MOST_TRIALS), *state.failures.values()]
    return {
        "page": queries.QUERIES["trials"](live, {}),
        "curves": {
            trial.key: [vars(curve) for curve in browser.trial_curves(trial)]
            for trial in table.leading(state, _MOST_CURVES)
        },
        "csv": queries.download_as_url(live, {"trials": "csv"}),
        "trials": {
            state.name_of(trial): _run_data(
                live.trial(trial.key), _PART_LOG_LINES, with_artifacts=trial is state.best
            )
            for trial in included
        },
    }


def _artifact_data(live: LiveRun, name: str) -> dict[str, Any]:
    """Return an artifact's content and its file, or else why the report lacks them."""
    entry: dict[str, Any] = {"name": name}
    try:
        entry["content"] = queries.QUERIES["artifact"](live, {"name": name, "step": "all"})
        entry["file"] = queries.download_as_url(live, {"artifact": name, "format": "csv"})
    except Error as error:
        entry["problem"] = {**error.as_json(), "hint": "It is not in this report."}
    return entry
