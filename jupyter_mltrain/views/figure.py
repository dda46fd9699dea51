"""Draws a run's plots as plotly figures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from ..errors import Error, did_you_mean
from ..records.series import Series
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot, Trial
from . import alignment, axes, diagram, layout, metric_names, table, wording

_KINDS = ("curves", "best", "parallel", "importance")
_MOST_CURVES = 100


def curves(snapshot: Snapshot, names: Sequence[str]) -> Any:
    """Draw these metrics. With no names, draw the main ones and put the others in the legend."""
    metrics = snapshot.chief.metrics
    for name in names:
        _check_metric(snapshot, name, list(metrics))
    visible = names or metric_names.main(metrics)
    aligned = alignment.align(metrics)
    if names and all(aligned[name].follows for name in names):  # then they keep their own steps
        aligned = alignment.align({name: metrics[name] for name in names})
    figure = _new_figure(snapshot, alignment.axis_title([aligned[name] for name in visible]))
    for name in names or metrics:
        metric = aligned[name]
        figure.add_scatter(
            x=[metric.step(position) for position in range(len(metric.series.steps))],
            y=metric.series.values.tolist(),
            name=_as_label(name),
            visible=True if name in visible else "legendonly",
        )
    return figure.update_layout(showlegend=True, hovermode="x")


def of_search(
    state: SearchSnapshot, kind: str, names: Sequence[str], snapshot_of: Callable[[str], Snapshot]
) -> Any:
    """Draw one kind of plot. With no names and no curve to show, "curves" gives way to "best"."""
    if kind not in _KINDS:
        hint = f"{did_you_mean(str(kind), _KINDS)}The kinds are: {', '.join(_KINDS)}."
        raise Error("bad-option", f"A search has no plot of the kind `{kind}`.", hint)
    if kind == "parallel":
        return _parallel(state)
    trials = table.leading(state, _MOST_CURVES)
    default_metric = wording.curve_metric(trials)
    if not names and default_metric:
        names = [default_metric]
    if kind == "best" or not names:
        return _best_so_far(state)
    figure = _new_figure(state, x_title="epoch or step", y_title=", ".join(names))
    for name in names:
        suffix = f" {name}" if len(names) > 1 else ""
        for trial, series in _curves_of_trials(state, trials, name, snapshot_of):
            figure.add_scatter(
                x=series.steps.tolist(),
                y=series.values.tolist(),
                name=_as_label(f"trial {trial.number}{suffix}"),
                hovertext=_as_label(wording.point(trial)),
                line_width=4 if trial is state.best else 1.5,
            )
    return figure


def of_pipeline(state: PipelineSnapshot) -> Any:
    """Draw the graph of the steps."""
    graph = layout.of(state)
    centres = {
        key: (x + layout.WIDTH // 2, y + layout.HEIGHT // 2) for key, (x, y) in graph.places.items()
    }
    line: list[tuple[int | None, int | None]] = []
    for start, end in graph.arrows:
        line += [centres[start], centres[end], (None, None)]  # plotly leaves a gap at None
    figure = _new_figure(state)
    figure.add_scatter(
        x=[x for x, _ in line], y=[y for _, y in line], mode="lines", line_color=diagram.GREY
    )
    steps = state.steps
    figure.add_scatter(
        x=[centres[node.key][0] for node in steps],
        y=[centres[node.key][1] for node in steps],
        text=[_as_label(f"{node.title}: {wording.node_state(node)}") for node in steps],
        marker={"size": 18, "color": [diagram.colour_of(node) for node in steps]},
        mode="markers+text",
        textposition="middle right",
    )
    figure.update_xaxes(visible=False)
    figure.update_yaxes(visible=False, autorange="reversed")
    return figure.update_layout(showlegend=False)


def importance(state: SearchSnapshot, shares: dict[str, float]) -> Any:
    """Draw a bar for each parameter's share."""
    figure = _new_figure(state, x_title="importance")
    figure.update_yaxes(autorange="reversed")
    labels = [_as_label(name) for name in shares]
    return figure.add_bar(x=list(shares.values()), y=labels, orientation="h")


def _curves_of_trials(
    state: SearchSnapshot, trials: list[Trial], name: str, snapshot_of: Callable[[str], Snapshot]
) -> list[tuple[Trial, Series]]:
    """Return each trial that has a metric, with its curve. Raise if none has it."""
    if any(name in trial.curves for trial in trials):
        metrics = [trial.curves for trial in trials]
    else:  # the search keeps only a few curves, so the trials' own folders are read
        metrics = [snapshot_of(trial.key).chief.metrics for trial in trials]
    known = dict.fromkeys(metric for own in metrics for metric in own)
    _check_metric(state, name, list(known))
    return [(trial, own[name]) for trial, own in zip(trials, metrics, strict=True) if name in own]


def _best_so_far(state: SearchSnapshot) -> Any:
    ranked = state.ranked()
    improvements = table.best_so_far(state)
    figure = _new_figure(state, x_title="trial", y_title=state.search.objective.metric)
    figure.add_scatter(
        x=[trial.number for trial in ranked],
        y=[trial.value for trial in ranked],
        hovertext=[_as_label(wording.point(trial)) for trial in ranked],
        mode="markers",
        name="trials",
    )
    return figure.add_scatter(
        x=[number for number, _ in improvements],
        y=[value for _, value in improvements],
        mode="lines",
        line_shape="hv",
        name="best so far",
    )


def _parallel(state: SearchSnapshot) -> Any:
    ranked = state.ranked()
    dimensions = [
        {
            "label": _as_label(axis.name),
            "values": axis.positions,
            "range": [0, 1],
            "tickvals": list(axis.labels),
            "ticktext": [_as_label(text) for text in axis.labels.values()],
        }
        for axis in axes.of(state, ranked)
    ]
    costs = [cost for _, cost, _ in map(state.cost, ranked)]
    line = {"color": costs, "colorscale": "Blues_r"}
    return _new_figure(state).add_parcoords(dimensions=dimensions, line=line)


def _new_figure(snapshot: Snapshot, x_title: str | None = None, y_title: str | None = None) -> Any:
    import plotly.graph_objects as go

    y_label = None if y_title is None else _as_label(y_title)
    # plotly's own format would show 123456.78 as 123.4568k, and an id as 1.798761B.
    return go.Figure(
        layout={
            "title": snapshot.name,
            "xaxis": {"title": x_title, "hoverformat": ".15~g"},
            "yaxis": {"title": y_label, "hoverformat": ".15~g"},
        }
    )


def _as_label(text: str) -> str:
    """Escape a text, as plotly reads tags in labels, links included."""
    return escape(text, quote=False)


def _check_metric(snapshot: Snapshot, name: str, known: list[str]) -> None:
    if name not in known:
        hint = f"{did_you_mean(name, known)}It has: {', '.join(known) or 'none yet'}."
        raise Error("no-such-metric", f"{snapshot.name} has no metric `{name}`.", hint)
