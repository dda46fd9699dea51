"""A run's plots as plotly figures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from typing import Any

from ..errors import Error, did_you_mean
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from . import axes, diagram, layout, table, wording

_KINDS = ("curves", "best", "parallel", "importance")
_MOST_CURVES = 100
_as_label = partial(escape, quote=False)  # plotly reads tags, links included


def curves(snapshot: Snapshot, names: Sequence[str]) -> Any:
    """With no names, the main curves are drawn and the others wait in the legend."""
    metrics = snapshot.chief.metrics
    for name in names:
        _check_metric(snapshot, name, list(metrics))
    visible = names or wording.main_curves(snapshot)
    figure = _figure(snapshot, "epoch or step", None)
    for name in names or metrics:
        shown = True if name in visible else "legendonly"
        x, y = metrics[name].steps.tolist(), metrics[name].values.tolist()
        figure.add_scatter(x=x, y=y, name=name, visible=shown)
    return figure.update_layout(showlegend=True)


def of_search(
    state: SearchSnapshot, kind: str, names: Sequence[str], snapshot_of: Callable[[str], Snapshot]
) -> Any:
    """With no names, and no trial that has more than one value, curves give way to `best`."""
    if kind not in _KINDS:
        hint = f"{did_you_mean(str(kind), _KINDS)}The kinds are: {', '.join(_KINDS)}."
        raise Error("bad-option", f"A search has no plot of the kind `{kind}`.", hint)
    if kind == "parallel":
        return _parallel(state)
    trials = table.leading(state, _MOST_CURVES)
    usual = wording.curve_metric(trials)
    if kind == "best" or not (names or usual):
        return _best_so_far(state)
    figure = _figure(state, "epoch or step", ", ".join(names) or usual)
    for name in names or [usual or ""]:
        is_in_rows = any(name in trial.curves for trial in trials)
        metrics = [t.curves if is_in_rows else snapshot_of(t.key).chief.metrics for t in trials]
        _check_metric(state, name, list({key: None for each in metrics for key in each}))
        for trial, series in (
            (t, m[name]) for t, m in zip(trials, metrics, strict=True) if name in m
        ):
            figure.add_scatter(
                x=series.steps.tolist(),
                y=series.values.tolist(),
                name=_as_label(f"trial {trial.number}{f' {name}' * (len(names) > 1)}"),
                hovertext=_as_label(wording.point(trial)),
                line_width=4 if trial is state.best else 1.5,
            )
    return figure


def of_pipeline(state: PipelineSnapshot, names: Sequence[str]) -> Any:
    for name in names:
        hint = f'Its steps have the metrics: `run.steps[NAME].plot("{name}")`.'
        raise Error("no-such-metric", f"{state.name} has no metric `{name}`.", hint)
    drawn, figure, steps = layout.of(state), _figure(state, None, None), state.steps
    middle = {
        k: (x + layout.WIDTH // 2, y + layout.HEIGHT // 2) for k, (x, y) in drawn.places.items()
    }
    ends = [point for a, b in drawn.arrows for point in (middle[a], middle[b], (None, None))]
    figure.add_scatter(
        x=[x for x, _ in ends], y=[y for _, y in ends], mode="lines", line_color=diagram.GREY
    )
    figure.add_scatter(
        x=[middle[node.key][0] for node in steps],
        y=[middle[node.key][1] for node in steps],
        text=[_as_label(f"{node.title}: {wording.node_state(node)}") for node in steps],
        marker={"size": 18, "color": [diagram.COLOURS.get(n.status, diagram.GREY) for n in steps]},
        mode="markers+text",
        textposition="middle right",
    )
    figure.update_xaxes(visible=False).update_yaxes(visible=False, autorange="reversed")
    return figure.update_layout(showlegend=False)


def importance(state: SearchSnapshot, shares: dict[str, float]) -> Any:
    figure = _figure(state, "importance", None).update_yaxes(autorange="reversed")
    return figure.add_bar(x=list(shares.values()), y=list(map(_as_label, shares)), orientation="h")


def _best_so_far(state: SearchSnapshot) -> Any:
    ranked, records = state.ranked(), table.best_so_far(state)
    figure = _figure(state, "trial", state.search.objective.metric)
    x, y = [trial.number for trial in ranked], [trial.value for trial in ranked]
    figure.add_scatter(
        x=x, y=y, hovertext=[_as_label(wording.point(t)) for t in ranked], name="trials"
    )
    x, y = [number for number, _ in records], [value for _, value in records]
    figure.update_traces(mode="markers")
    return figure.add_scatter(x=x, y=y, mode="lines", line_shape="hv", name="best so far")


def _parallel(state: SearchSnapshot) -> Any:
    ranked = state.ranked()
    dimensions = [
        {"label": _as_label(axis.name), "values": axis.places, "range": [0, 1]}
        | {"tickvals": list(axis.labels), "ticktext": list(map(_as_label, axis.labels.values()))}
        for axis in axes.of(state, ranked)
    ]
    line = {"color": [state.cost(trial)[1] for trial in ranked], "colorscale": "Blues_r"}
    return _figure(state, None, None).add_parcoords(dimensions=dimensions, line=line)


def _figure(snapshot: Snapshot, across: str | None, up: str | None) -> Any:
    import plotly.graph_objects as go

    return go.Figure(
        layout={"title": snapshot.name, "xaxis_title": across, "yaxis_title": up and _as_label(up)}
    )


def _check_metric(snapshot: Snapshot, name: str, known: list[str]) -> None:
    if name not in known:
        hint = f"{did_you_mean(name, known)}It has: {', '.join(known) or 'none yet'}."
        raise Error("no-such-metric", f"{snapshot.name} has no metric `{name}`.", hint)
