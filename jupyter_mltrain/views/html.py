"""Draws a run as static HTML.

Styles are inline, as Jupyter strips `<style>` from untrusted notebooks.
"""

from __future__ import annotations

from html import escape

from ..records.snapshot import Replica, Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime.events import Finding, Status
from . import chart, diagram, table, wording

_COLOURS = {
    Status.RUNNING: "var(--jp-brand-color1,#1976d2)",
    Status.SUCCEEDED: "var(--jp-success-color1,#388e3c)",
    Status.FAILED: "var(--jp-error-color1,#d32f2f)",
}
_MUTED = "var(--jp-ui-font-color2,#757575)"
_WARNING = "var(--jp-warn-color1,#f57c00)"
_BORDER = "1px solid var(--jp-border-color2,#e0e0e0)"
_SHADE = "var(--jp-layout-color2,#eee)"
_IMAGE_STYLE = "max-width:100%;margin:0;background:transparent"
_CELL_STYLE = "text-align:left;padding:2px 14px 2px 4px"
_LISTED_TRIALS = 10
_PLOTTED_TRIALS = 12
_MOST_PARAMETERS = 8  # in the table and on the parallel axes


def render(snapshot: Snapshot, log_tail: list[str]) -> str:
    """Return the HTML of a run, with these lines of its log."""
    findings = wording.findings(snapshot, wording.MOST_LISTED)
    sections = [
        _heading(snapshot),
        *_main_sections(snapshot),
        _labelled("Parameters", wording.parameters(snapshot.parameters)),
        _labelled("Artifacts", wording.artifacts(snapshot)),
        *(_finding(snapshot, finding) for finding in findings),
        _log(snapshot, log_tail),
    ]
    body = "".join(f'<div style="margin:6px 0">{part}</div>' for part in sections if part)
    # MathJax would otherwise take the text between two dollar signs for a formula.
    return (
        f'<div class="mltrain-run tex2jax_ignore mathjax_ignore" style="border:{_BORDER};'
        f'border-radius:4px;padding:4px 12px;font-size:13px">{body}</div>'
    )


def _heading(snapshot: Snapshot) -> str:
    facts = _muted(f"{wording.duration(snapshot.elapsed)} · {snapshot.engine}")
    return f"<b>{escape(snapshot.name)}</b> &ensp;{_status(snapshot.status)} &ensp;{facts}"


def _main_sections(snapshot: Snapshot) -> list[str]:
    """Return the sections that depend on the kind of run. Any of them may be empty."""
    if isinstance(snapshot, PipelineSnapshot):
        return _pipeline_sections(snapshot)
    if isinstance(snapshot, SearchSnapshot):
        return _search_sections(snapshot)
    return _job_sections(snapshot)


def _pipeline_sections(state: PipelineSnapshot) -> list[str]:
    url = diagram.url(state)
    return [
        escape(wording.pipeline_progress(state)) + _progress_bar(state.fraction, state.status),
        f'<img alt="The graph of the steps" style="{_IMAGE_STYLE}" src="{url}">' if url else "",
        _table(wording.step_rows(state)),
        _labelled("Metrics", wording.latest_metrics_line(state)),
    ]


def _job_sections(snapshot: Snapshot) -> list[str]:
    progress = escape(wording.progress(snapshot))
    if snapshot.progress:
        progress += _progress_bar(snapshot.progress.fraction, snapshot.status)
    curves = wording.main_curves(snapshot)
    latest = [
        f'<span style="white-space:nowrap">{_muted(name)} <b>{value}</b></span>'
        for name, value in wording.latest_metrics(snapshot).items()
    ]
    return [
        "".join(map(_replica_tile, snapshot.replicas)),
        _prose(wording.split(snapshot)),
        progress,
        _image(f"Curves of {' and '.join(curves)}", chart.url(curves), chart.WIDTH),
        " &emsp;".join(latest),
    ]


def _search_sections(state: SearchSnapshot) -> list[str]:
    plotted = table.leading(state, _PLOTTED_TRIALS)
    images = {
        "The trials' curves": chart.trial_curves(state, plotted),
        "The best value so far": chart.best_so_far(state),
    }
    rows = table.as_text(state, table.leading(state, _LISTED_TRIALS))
    if len(state.search.space) <= _MOST_PARAMETERS:
        images["Parallel coordinates"] = chart.parallel(state, plotted)
    else:  # the parameters come after three columns, and before two
        rows = [(*cells[: 3 + _MOST_PARAMETERS], "…", *cells[-2:]) for cells in rows]
    unlisted = len(state.trials) - _LISTED_TRIALS
    return [
        escape(wording.search_progress(state)) + _progress_bar(state.fraction, state.status),
        _labelled("Best", wording.best(state)),
        _table(rows) if plotted else "",
        _prose(wording.more_trials(state, unlisted)) if unlisted > 0 else "",
        "".join(_image(label, url, chart.HALF_WIDTH) for label, url in images.items()),
        _labelled("Importance", wording.importance(state)),
    ]


def _table(rows: list[tuple[str, ...]]) -> str:
    """Return a table whose first row is its heading."""
    heading = _table_row(rows[0], "th")
    body = "".join(_table_row(cells, "td") for cells in rows[1:])
    style = "margin:0;table-layout:auto;font-size:inherit;white-space:nowrap"
    return f'<div style="overflow-x:auto"><table style="{style}">{heading}{body}</table></div>'


def _table_row(cells: tuple[str, ...], tag: str) -> str:
    content = "".join(f"<{tag} style='{_CELL_STYLE}'>{escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>"


def _muted(text: str) -> str:
    return f'<span style="color:{_MUTED}">{escape(text)}</span>'


def _labelled(label: str, text: str) -> str:
    return f"{_muted(label)} {escape(text)}" if text else ""


def _status(status: Status) -> str:
    return f'<span style="color:{_COLOURS.get(status, _MUTED)}">{wording.status(status)}</span>'


def _replica_tile(replica: Replica) -> str:
    speed = f"<br>{_muted(wording.speed_and_shares(replica))}" if replica.speed else ""
    return (
        f'<span style="display:inline-block;border:{_BORDER};border-radius:4px;padding:3px 8px;'
        f'margin:2px 6px 2px 0">{escape(replica.name)} &ensp;{_status(replica.status)} '
        f"{_muted(wording.replica_details(replica))}{speed}</span>"
    )


def _progress_bar(fraction: float, status: Status) -> str:
    return (
        f'<div style="height:4px;margin-top:4px;background:{_SHADE}"><div style="height:4px;'
        f'width:{fraction:.1%};background:{_COLOURS.get(status, _MUTED)}"></div></div>'
    )


def _image(label: str, url: str, width: int) -> str:
    if not url:
        return ""
    return (
        f'<img alt="{escape(label)}" width="{width}" height="{chart.HEIGHT}" '
        f'style="{_IMAGE_STYLE}" src="{url}">'
    )


def _finding(snapshot: Snapshot, finding: Finding) -> str:
    colour = _COLOURS[Status.FAILED] if wording.is_fatal(snapshot, finding) else _WARNING
    code = _muted(f"[{finding.code}]")
    return (
        f'<div style="padding:2px 8px;border-left:3px solid {colour}">'
        f"{_prose(finding.message)} {code}<br>{_prose(finding.hint)}</div>"
    )


def _prose(text: str) -> str:
    """Escape a text, and mark what is between backticks as code."""
    escaped = escape(text)
    if escaped.count("`") % 2:  # they do not pair up
        return escaped
    parts = escaped.split("`")
    parts[1::2] = [f"<code>{part}</code>" for part in parts[1::2]]
    return "".join(parts)


def _log(snapshot: Snapshot, lines: list[str]) -> str:
    """Return the end of a log, which is folded away once the run has ended."""
    if not lines:
        return ""
    opening_tag = "<details>" if snapshot.status.is_final else "<details open>"
    title = _muted(f"Log of {wording.replica_to_show(snapshot).name}")
    text = escape("\n".join(lines))
    return (
        f"{opening_tag}<summary>{title}</summary>"
        f'<pre style="margin:4px 0;font-size:12px;white-space:pre-wrap">{text}</pre></details>'
    )
