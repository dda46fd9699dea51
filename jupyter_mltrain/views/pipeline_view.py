"""Builds what the browser is sent of a pipeline's graph."""

from __future__ import annotations

import itertools
import json
from dataclasses import asdict

from ..records.steps import Node, PipelineSnapshot
from . import layout, wording
from .model import ArrowView, NodeDetails, NodeView, PipelineView

_NODE_VALUES = 50

# What a notebook saves of a pipeline, to stay under 100 kB.
_SAVED_DETAILS = 30  # it has the details, items and conditions only of so many nodes
_SAVED_BYTES = 40_000  # and only if they fit in so many
_SAVED_STEPS = 50
_SAVED_ARROWS = 80


def whole(state: PipelineSnapshot) -> PipelineView:
    """Return the view with every step, item and condition."""
    return _view(state, list(state.nodes.values()), has_details=True)


def saved(state: PipelineSnapshot) -> PipelineView:
    """Return the small view that goes into a notebook."""
    if len(state.nodes) <= _SAVED_DETAILS:
        view = whole(state)
        if len(json.dumps(asdict(view), indent=3)) <= _SAVED_BYTES:  # as deep as in a notebook
            return view
    view = _view(state, wording.urgent_steps(state, _SAVED_STEPS), has_details=False)
    view.left_out = len(state.steps) - len(view.nodes)
    view.arrows_left_out = len(view.arrows[_SAVED_ARROWS:])
    del view.arrows[_SAVED_ARROWS:]
    return view


def _view(state: PipelineSnapshot, shown: list[Node], *, has_details: bool) -> PipelineView:
    graph = layout.of(state)
    nodes = [
        NodeView(
            key=node.key,
            title=node.title,
            kind=node.kind,
            status=node.status,
            note=wording.node_note(state, node),
            place=list(graph.places.get(node.key, ())),
            is_cached=node.is_cached,
            has_run=node.has_run,
            parent=node.parent,
            details=_details(state, node) if has_details else None,
            when=state.conditions.get(node.key),
        )
        for node in shown
    ]
    keys = {node.key for node in shown}
    arrows = [
        ArrowView(start, end, layout.path(route), tip=list(route[-1]))
        for (start, end), route in graph.arrows.items()
        if start in keys and end in keys
    ]
    return PipelineView(
        progress=wording.pipeline_progress(state),
        fraction=state.fraction,
        nodes=nodes,
        arrows=arrows,
        size=[graph.width, graph.height],
        node_size=[layout.WIDTH, layout.HEIGHT],
    )


def _details(state: PipelineSnapshot, node: Node) -> NodeDetails:
    return NodeDetails(
        after=wording.titles_before(state, node),
        reason=node.reason,
        cache=node.cache,
        started=node.started,
        finished=node.finished,
        inputs=dict(itertools.islice(node.inputs.items(), _NODE_VALUES)),
        outputs=dict(itertools.islice(node.outputs.items(), _NODE_VALUES)),
    )
