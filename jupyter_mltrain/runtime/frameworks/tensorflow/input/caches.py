"""Gives a dataset caches of its own."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .graph import Graph


def separate(graph: Graph, cache: Any, suffix: str) -> None:
    """Have a `cache` use memory of its own, or a file whose name ends in the suffix."""
    filename = graph.value(cache, 1).item()
    if filename:
        cache.input[1] = graph.constant(filename + suffix.encode(), tf.string).name
    if cache.op == "CacheDatasetV2":
        cache.input[2] = graph.add("DummyMemoryCache").name
