"""Looks into the functions of a dataset's graph, and writes new ones."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from . import operations
from .graph import Graph, set_attributes, unique_name


def library(graph: Graph) -> dict[str, Any]:
    return {function.signature.name: function for function in graph.proto.library.function}


def called_by(graph: Graph, node: Any) -> Iterator[Any]:
    """Yield the functions that a node calls, however indirectly."""
    known = library(graph)
    waiting = [node]
    while waiting:
        caller = waiting.pop()
        for name in (caller.op, *(reference.name for reference in _references(caller))):
            if name in known:
                function = known.pop(name)
                yield function
                waiting += function.node_def


def nodes_in(graph: Graph, node: Any) -> list[Any]:
    """Return the nodes of the functions that a node calls."""
    return [inner for function in called_by(graph, node) for inner in function.node_def]


def name_by_content(graph: Graph) -> None:
    """End each function's name with a digest of it, in place of a number that its process chose."""
    known = library(graph)
    names: dict[str, str] = {}

    def rename_calls(node: Any) -> None:
        if node.op in known:
            node.op = rename(node.op)
        for reference in _references(node):
            if reference.name in known:
                reference.name = rename(reference.name)

    def rename(name: str) -> str:
        if name not in names:
            function = known[name]
            for node in function.node_def:
                rename_calls(node)
                node.ClearField("experimental_debug_info")
            function.signature.name = ""
            digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
            names[name] = function.signature.name = f"{name.rpartition('_')[0]}_{digest[:16]}"
        return names[name]

    for node in graph.proto.node:
        rename_calls(node)
    # Every process lists them in one order, and alike ones once.
    distinct = dict(sorted({f.signature.name: f for f in known.values()}.items()))
    kept = type(graph.proto.library)(function=distinct.values())
    graph.proto.library.CopyFrom(kept)


def _references(node: Any) -> Iterator[Any]:
    for value in node.attr.values():
        if value.HasField("func"):
            yield value.func
        yield from value.list.func


def trace(graph: Graph, python_function: Any, specs: list[Any]) -> str:
    """Add a Python function that calls no `tf.function` to a graph, and return its name."""
    traced = tf.function(python_function, autograph=False).get_concrete_function(*specs)
    function = graph.proto.library.function.add()
    function.CopyFrom(traced.function_def)
    name = function.signature.name = unique_name(python_function.__name__)
    return name


class Function:
    """A new function of a graph, which only calls others. Its tensors are known by name."""

    def __init__(self, graph: Graph, prefix: str) -> None:
        self._proto = graph.proto.library.function.add()
        self.name = self._proto.signature.name = unique_name(prefix)

    def arguments(self, dtypes: list[Any]) -> list[str]:
        """Add arguments of these types."""
        arguments = self._proto.signature.input_arg
        return [
            arguments.add(name=f"argument_{len(arguments)}", type=dtype.as_datatype_enum).name
            for dtype in dtypes
        ]

    def call(self, op: str, inputs: list[str], count: int, **attributes: Any) -> list[str]:
        """Add an operation with `count` outputs."""
        node = self._proto.node_def.add(name=f"call_{len(self._proto.node_def)}", op=op)
        node.input.extend(inputs)
        set_attributes(node, **attributes)
        # Else TensorFlow may take two calls that draw random numbers for one.
        self._proto.signature.is_stateful = True
        output = operations.definition(node).output_arg[0].name
        return [f"{node.name}:{output}:{index}" for index in range(count)]

    def returns(self, tensors: list[str], dtypes: list[Any]) -> None:
        for index, (tensor, dtype) in enumerate(zip(tensors, dtypes)):
            self._proto.signature.output_arg.add(
                name=f"result_{index}", type=dtype.as_datatype_enum
            )
            self._proto.ret[f"result_{index}"] = tensor
