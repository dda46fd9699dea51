"""A run as static HTML. Styles are inline, as Jupyter strips `<style>` from untrusted notebooks."""

from __future__ import annotations

from html import escape

from ..records.snapshot import Replica, Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime.events import Status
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
_TRIALS, _DRAWN_TRIALS = 10, 20


def render(snapshot: Snapshot, log_tail: list[str]) -> str:
    sections = [
        f"<b>{escape(snapshot.name)}</b> &ensp;{_status(snapshot.status)} &ensp;"
        + _muted(f"{wording.duration(snapshot.elapsed)} · {snapshot.engine}"),
        *_body(snapshot),
        _list("Parameters", wording.parameters(snapshot.parameters)),
        _list("Artifacts", wording.listed([a.name for a in snapshot.artifacts])),
        *_findings(snapshot),
        _log(snapshot, log_tail),
    ]
    body = "".join(f'<div style="margin:6px 0">{part}</div>' for part in sections if part)
    # MathJax would otherwise take the text between two dollar signs for a formula.
    return (
        f'<div class="mltrain-run tex2jax_ignore mathjax_ignore" style="border:{_BORDER};'
        f'border-radius:4px;padding:4px 12px;max-width:760px;font-size:13px">{body}</div>'
    )


def _body(snapshot: Snapshot) -> list[str]:
    if isinstance(snapshot, PipelineSnapshot):
        return _pipeline(snapshot)
    return _search(snapshot) if isinstance(snapshot, SearchSnapshot) else _job(snapshot)


def _pipeline(state: PipelineSnapshot) -> list[str]:
    url, style = diagram.url(state), "max-width:100%;margin:0;background:transparent"
    return [
        escape(wording.pipeline_progress(state)) + _bar(state.fraction, state.status),
        url and f'<img alt="The graph of the steps" style="{style}" src="{url}">',
        _table(wording.step_rows(state)),
    ]


def _job(snapshot: Snapshot) -> list[str]:
    words, at = escape(wording.progress(snapshot)), snapshot.progress
    curves = wording.main_curves(snapshot)
    return [
        "".join(map(_tile, snapshot.replicas)),
        words + _bar(at.fraction, snapshot.status) if at else words,
        _image(f"Curves of {' and '.join(curves)}", chart.url(curves), chart.WIDTH),
        " &emsp;".join(
            f'<span style="white-space:nowrap">{_muted(name)} <b>{value}</b></span>'
            for name, value in wording.latest_metrics(snapshot).items()
        ),
    ]


def _search(state: SearchSnapshot) -> list[str]:
    drawn = table.leading(state, _DRAWN_TRIALS)
    images = {
        "The trials' curves": chart.of_trials(state, drawn),
        "The best value so far": chart.best_so_far(state),
        "Parallel coordinates": chart.parallel(state, drawn),
    }
    more = len(state.trials) - _TRIALS
    shares = [f"{name} {share:.0%}" for name, share in state.importance.items()]
    return [
        escape(wording.search_progress(state)) + _bar(state.fraction, state.status),
        _list("Best", wording.best(state)),
        _table(table.as_text(state, table.leading(state, _TRIALS))) if drawn else "",
        _with_code(f"`mltrain trials {state.name}` lists {more:,} more.") if more > 0 else "",
        "".join(_image(label, url, chart.SMALL) for label, url in images.items()),
        _list("Importance", wording.listed(shares)),
    ]


def _table(rows: list[tuple[str, ...]]) -> str:
    def row(cells: tuple[str, ...], tag: str) -> str:
        style = "text-align:left;padding:2px 14px 2px 4px"
        return f"<tr>{''.join(f'<{tag} style={style!r}>{escape(c)}</{tag}>' for c in cells)}</tr>"

    body = "".join(row(cells, "td") for cells in rows[1:])
    return f'<table style="margin:0;table-layout:auto">{row(rows[0], "th")}{body}</table>'


def _muted(text: str) -> str:
    return f'<span style="color:{_MUTED}">{escape(text)}</span>'


def _list(title: str, text: str) -> str:
    return f"{_muted(title)} {escape(text)}" if text else ""


def _status(status: Status) -> str:
    return f'<span style="color:{_COLOURS.get(status, _MUTED)}">{wording.status(status)}</span>'


def _tile(replica: Replica) -> str:
    return (
        f'<span style="display:inline-block;border:{_BORDER};border-radius:4px;padding:3px 8px;'
        f'margin:2px 6px 2px 0">{escape(replica.name)} &ensp;{_status(replica.status)} '
        f"{_muted(wording.replica_details(replica))}</span>"
    )


def _bar(fraction: float, status: Status) -> str:
    return (
        f'<div style="height:4px;margin-top:4px;background:{_SHADE}"><div style="height:4px;'
        f'width:{fraction:.1%};background:{_COLOURS.get(status, _MUTED)}"></div></div>'
    )


def _image(label: str, url: str, width: int) -> str:
    return url and (
        f'<img alt="{escape(label)}" width="{width}" height="{chart.HEIGHT}" '
        f'style="max-width:100%;margin:0;background:transparent" src="{url}">'
    )


def _findings(snapshot: Snapshot) -> list[str]:
    return [
        f'<div style="padding:2px 8px;border-left:3px solid '
        f'{_COLOURS[Status.FAILED] if wording.is_fatal(snapshot, finding) else _WARNING}">'
        f"{_with_code(finding.message)} {_muted(f'[{finding.code}]')}<br>"
        f"{_with_code(finding.hint)}</div>"
        for finding in snapshot.findings[-wording.MOST_LISTED :]
    ]


def _with_code(text: str) -> str:
    parts = escape(text).split("`")
    if len(parts) % 2 == 0:
        return "`".join(parts)
    return "".join(f"<code>{part}</code>" if odd % 2 else part for odd, part in enumerate(parts))


def _log(snapshot: Snapshot, lines: list[str]) -> str:
    if not lines:
        return ""
    title = _muted(f"Log of {wording.most_telling_replica(snapshot).name}")
    text = escape("\n".join(lines))
    return (
        f"<details{'' if snapshot.status.is_final else ' open'}><summary>{title}</summary>"
        f'<pre style="margin:4px 0;font-size:12px;white-space:pre-wrap">{text}</pre></details>'
    )
