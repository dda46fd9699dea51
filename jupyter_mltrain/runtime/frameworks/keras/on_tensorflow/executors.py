"""Runs a step on one thread, where a worker has one core.

Threads that take turns on a core make the workers reach each exchange far apart.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf


class Executor:
    """Chooses TensorFlow's executor for the calls of one `tf.function`.

    The one with a single thread hangs in nested conditions, so it gets only graphs that have been
    seen to call no other function.
    """

    def __init__(self, has_one_core: bool) -> None:
        self._may_use_one_thread = has_one_core
        self._traced_shapes: set[Hashable] = set()

    def note_trace(self) -> None:
        """Look at the graph that has just been traced."""
        if not (self._may_use_one_thread and tf.inside_function()):
            self._may_use_one_thread = False
            return
        operations = tf.compat.v1.get_default_graph().get_operations()
        attributes = (value for each in operations for value in each.node_def.attr.values())
        self._may_use_one_thread = not any(each.func.name or each.list.func for each in attributes)

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        if not self._may_use_one_thread:
            return function(*args)
        tensors = tf.nest.flatten(args, expand_composites=True)
        shapes = tuple(None if each is None else (each.dtype, *each.shape) for each in tensors)
        if shapes not in self._traced_shapes:
            self._traced_shapes.add(shapes)
            return function(*args)
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return function(*args)
