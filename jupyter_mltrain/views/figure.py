"""A run's curves as a plotly figure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import Error, did_you_mean
from ..store.snapshot import Snapshot
from . import wording


def curves(snapshot: Snapshot, names: Sequence[str]) -> Any:
    """With no names, the main curves are drawn and the others wait in the legend."""
    import plotly.graph_objects as go

    metrics = snapshot.chief.metrics
    for name in names:
        if name not in metrics:
            hint = f"{did_you_mean(name, metrics)}It has: {', '.join(metrics) or 'none yet'}."
            raise Error("no-such-metric", f"{snapshot.name} has no metric `{name}`.", hint)
    visible = names or wording.main_curves(snapshot)
    figure = go.Figure(layout={"title": snapshot.name, "xaxis_title": "epoch or step"})
    for name in names or metrics:
        shown = True if name in visible else "legendonly"
        x, y = metrics[name].steps.tolist(), metrics[name].values.tolist()
        figure.add_scatter(x=x, y=y, name=name, visible=shown)
    return figure.update_layout(showlegend=True)
