"""A run as static HTML. Styles are inline, as Jupyter strips `<style>` from untrusted notebooks."""

from __future__ import annotations

from html import escape

from ..store.snapshot import Replica, Snapshot, Status
from . import chart, wording

_COLOURS = {
    Status.RUNNING: "var(--jp-brand-color1,#1976d2)",
    Status.SUCCEEDED: "var(--jp-success-color1,#388e3c)",
    Status.FAILED: "var(--jp-error-color1,#d32f2f)",
}
_MUTED = "var(--jp-ui-font-color2,#757575)"
_WARNING = "var(--jp-warn-color1,#f57c00)"
_BORDER = "1px solid var(--jp-border-color2,#e0e0e0)"
_SHADE = "var(--jp-layout-color2,#eee)"


def render(snapshot: Snapshot, log_tail: list[str]) -> str:
    sections = [
        f"<b>{escape(snapshot.name)}</b> &ensp;{_status(snapshot.status)} &ensp;"
        + _muted(f"{wording.duration(snapshot.elapsed)} · {snapshot.engine}"),
        "".join(map(_tile, snapshot.replicas)),
        _progress(snapshot),
        _chart(snapshot),
        " &emsp;".join(
            f'<span style="white-space:nowrap">{_muted(name)} <b>{value}</b></span>'
            for name, value in wording.latest_metrics(snapshot).items()
        ),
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


def _progress(snapshot: Snapshot) -> str:
    words = escape(wording.progress(snapshot))
    if snapshot.progress is None:
        return words
    colour = _COLOURS.get(snapshot.status, _MUTED)
    return (
        f'{words}<div style="height:4px;margin-top:4px;background:{_SHADE}"><div style="height:4px;'
        f'width:{snapshot.progress.fraction:.1%};background:{colour}"></div></div>'
    )


def _chart(snapshot: Snapshot) -> str:
    curves = wording.main_curves(snapshot)
    url = chart.url(curves)
    return url and (
        f'<img alt="Curves of {escape(" and ".join(curves))}" width="{chart.WIDTH}" '
        f'height="{chart.HEIGHT}" style="max-width:100%;background:transparent" src="{url}">'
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
