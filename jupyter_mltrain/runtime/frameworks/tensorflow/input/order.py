"""Makes a dataset yield its rows in one order, however its threads are scheduled."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from . import graph as graphs


def in_order(dataset: Any) -> Any:
    """Return the dataset with every `deterministic=False` overridden."""
    # A stage's own argument wins over the options, so it must be changed in the graph.
    is_asked = any(
        getattr(stage, "_deterministic", "") == "false" for stage in graphs.stages(dataset)
    )
    graph = graphs.read(dataset, even_if_large=is_asked)
    unordered = [node for node in graph.all_nodes() if is_unordered(node)] if graph else []
    if graph and unordered:
        for node in unordered:
            graphs.set_attributes(node, deterministic=b"true")
        dataset = graph.build(dataset.element_spec)
    if dataset.options().deterministic is False:
        options = tf.data.Options()
        options.deterministic = True
        dataset = dataset.with_options(options)
    return dataset


def is_unordered(node: Any) -> bool:
    """Tell whether a stage hands on its elements as they get ready."""
    return "deterministic" in node.attr and node.attr["deterministic"].s == b"false"
