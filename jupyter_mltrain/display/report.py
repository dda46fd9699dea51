"""A run as one HTML file that needs no server and no network."""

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

LOG_LINES = 20_000
_TRIALS, _TRIAL_LOG_LINES, _CURVES, _STEPS = 20, 500, 1000, 200

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)


def render(live: LiveRun) -> str:
    data = _of_whole(live, LOG_LINES)
    data |= {"plotly": static.script("plotly"), "script": static.script("report")}
    # With no "<" left in it, nothing in the data can end its element.
    payload = json.dumps(data).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(live.name)}</title>
<body><main id="report">{live.drawn()["text/html"]}</main>
<script type="application/json" id="data">{payload}</script>
<script type="module">
const data = JSON.parse(document.getElementById("data").textContent);
const url = URL.createObjectURL(new Blob([data.script], {{ type: "text/javascript" }}));
(await import(url)).show(data, document.getElementById("report"));
</script>
"""


def _of_whole(live: LiveRun, log_lines: int) -> dict[str, Any]:
    data = _of_run(live, log_lines, with_artifacts=True)
    if live.record.search:
        data["search"] = _of_search(live)
    if live.record.is_pipeline:
        keys = [node.key for node in live.steps().nodes.values() if node.has_run][:_STEPS]
        data["steps"] = {
            f"{live.name}-{k}": _of_whole(live.step(k), _TRIAL_LOG_LINES) for k in keys
        }
    return data


def _of_run(live: LiveRun, log_lines: int, *, with_artifacts: bool) -> dict[str, Any]:
    view = live.view()
    view.notebook = None  # a report is for passing on, and the path is of no use elsewhere
    stored = [a for a in view.artifacts if with_artifacts and a.kind != "tensorboard"]
    return {
        "view": asdict(view),
        "logs": {
            name: asdict(LogPage(name, *logs.page(live.folder.log_file(name), log_lines), None))
            for name in (() if live.record.is_pipeline else live.replica_names())
        },
        "artifacts": [_artifact(live, artifact.name) for artifact in stored],
    }


def _of_search(live: LiveRun) -> dict[str, Any]:
    state = live.trials()
    opened = [*table.leading(state, _TRIALS), *state.failures.values()]
    return {
        "page": queries.QUERIES["trials"](live, {}),
        "curves": {
            trial.key: list(map(vars, browser.trial_curves(trial)))
            for trial in table.leading(state, _CURVES)
        },
        "csv": queries.download_as_url(live, {"trials": "csv"}),
        "trials": {
            state.name_of(trial): _of_run(
                live.trial(trial.key), _TRIAL_LOG_LINES, with_artifacts=trial is state.best
            )
            for trial in opened
        },
    }


def _artifact(live: LiveRun, name: str) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": name}
    try:
        entry["content"] = queries.QUERIES["artifact"](live, {"name": name})
        entry["file"] = queries.download_as_url(live, {"artifact": name})
    except Error as error:
        entry["problem"] = {**error.as_json(), "hint": "It is not in this report."}
    return entry
