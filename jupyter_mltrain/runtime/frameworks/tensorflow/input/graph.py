"""Reads a dataset as a graph of operations, edits it, and builds a dataset from it again."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from . import operations

# Writing a graph copies its tensors several times, which small gains do not repay.
_LARGE_BYTES = 256 * 2**20


def write(dataset: Any) -> bytes:
    """Return a dataset's serialized graph, or raise TensorFlow's `OpError`."""
    data: bytes = tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(dataset),
        external_state_policy=1,  # random operations start afresh; that is no error
        strip_device_assignment=True,
    ).numpy()
    return data


def read(dataset: Any, *, even_if_large: bool = False) -> Graph | None:
    """Return the graph of a dataset of this process, or None if it has none or a large one."""
    if not isinstance(dataset, tf.data.Dataset):
        return None
    if not even_if_large and sum(map(_bytes_held, stages(dataset))) > _LARGE_BYTES:
        return None
    try:
        return Graph(write(dataset), dataset)
    except tf.errors.OpError:
        return None


def stages(dataset: Any) -> Iterator[Any]:
    """Yield a dataset and all the Python objects that it was made from."""
    yield dataset
    for source in dataset._inputs():
        yield from stages(source)


def _bytes_held(stage: Any) -> int:
    """Estimate the size of the tensors in one stage. A string counts as a pointer."""
    tensors = list(getattr(stage, "_tensors", ()))
    for wrapper in stage._functions():
        tensors += wrapper.function.captured_inputs
    sizes = (tensor.shape.num_elements() * (tensor.dtype.size or 8) for tensor in tensors)
    return int(sum(sizes) + getattr(stage, "_graph_bytes", 0))


class _Built(tf.data.Dataset):
    """A dataset built from a graph. It keeps alive the one whose state and functions it shares."""

    def __init__(self, data: bytes, element_spec: Any, original: Any) -> None:
        self._element_spec = element_spec
        self._originals = [] if original is None else [original]
        self._graph_bytes = 0 if self._originals else len(data)
        super().__init__(tf.raw_ops.DatasetFromGraph(graph_def=data))

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    def _inputs(self) -> list[Any]:
        return self._originals


class Graph:
    """A dataset's operations. Each stage is a node, and the stages form a tree.

    The graph names the seed generators and caches of the dataset that it was written from,
    so a dataset that is built from it in the same process goes on where that one stands.
    """

    def __init__(self, data: bytes, original: Any = None) -> None:
        self.proto = tf.compat.v1.GraphDef.FromString(data)
        self._original = original
        self._nodes = {node.name: node for node in self.proto.node}
        self._result = next(node for node in self.proto.node if node.op == "_Retval")

    @property
    def output(self) -> Any:
        """The last stage."""
        return self.input(self._result)

    @output.setter
    def output(self, stage: Any) -> None:
        self._result.input[0] = stage.name

    def input(self, node: Any, index: int = 0) -> Any:
        return self._nodes[node.input[index].lstrip("^").partition(":")[0]]

    def inputs(self, node: Any) -> list[Any]:
        return [self.input(node, index) for index in range(len(node.input))]

    def sources(self, stage: Any) -> list[Any]:
        """Return the stages that a stage reads."""
        return [node for node in self.inputs(stage) if operations.is_stage(node)]

    def paths(self, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
        """Yield each stage with those that come after it, the nearest first."""
        for stage in self.sources(path[0]) if path else [self.output]:
            yield stage, path
            yield from self.paths((stage, *path))

    def stages(self) -> list[Any]:
        return [stage for stage, _ in self.paths()]

    def all_nodes(self) -> Iterator[Any]:
        """Yield the nodes of the graph and of its functions."""
        yield from self.proto.node
        for function in self.proto.library.function:
            yield from function.node_def

    def value(self, node: Any, index: int) -> Any:
        """Return a constant input of a node."""
        return as_array(self.input(node, index).attr["value"].tensor)

    def add(self, op: str, inputs: Iterable[Any] = (), **attributes: Any) -> Any:
        node = self.proto.node.add(name=unique_name(op), op=op)
        node.input.extend(source.name for source in inputs)
        set_attributes(node, **attributes)
        self._nodes[node.name] = node
        return node

    def add_stage(self, op: str, source: Any, *numbers: int, **attributes: Any) -> Any:
        """Add a stage whose elements are like its source's, and whose arguments are numbers."""
        arguments = [self.constant(number, tf.int64) for number in numbers]
        stage = self.add(op, [source, *arguments], **attributes)
        set_specs(stage, specs(source))
        return stage

    def constant(self, value: Any, dtype: Any) -> Any:
        return self.add("Const", dtype=dtype, value=tf.make_tensor_proto(value, dtype))

    def build(self, element_spec: Any) -> Any:
        """Return the dataset that the graph describes."""
        if self._original is not None:
            self._share_resources()
        return _Built(self.proto.SerializeToString(), element_spec, self._original)

    def _share_resources(self) -> None:
        """Have functions use the original's variables and tables, of which a graph has copies."""
        captured = {
            tf.compat.as_str(wrapper.function.name): wrapper.function.captured_inputs
            for stage in stages(self._original)
            for wrapper in stage._functions()
        }
        for stage in self.stages():
            for name, positions in operations.captured_positions(stage).items():
                for position, tensor in zip(positions, captured.get(name, ())):
                    if tensor.dtype == tf.resource:
                        handle = self.add("Const", dtype=tf.resource)
                        serialized = tf.io.serialize_tensor(tensor).numpy()
                        handle.attr["value"].tensor.ParseFromString(serialized)
                        stage.input[position] = handle.name


def unique_name(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def as_array(tensor: Any) -> Any:
    """Return the values of a `TensorProto`. `tf.make_ndarray` cannot read packed strings."""
    return np.asarray(tf.io.parse_tensor(tensor.SerializeToString(), tensor.dtype))


def specs(stage: Any) -> list[Any]:
    """Return the types and shapes of the tensors in a stage's elements."""
    if stage.op == "RangeDataset":
        return [tf.TensorSpec([], stage.attr["output_types"].list.type[0])]
    types = stage.attr["Toutput_types" if "Toutput_types" in stage.attr else "output_types"]
    shapes = stage.attr["output_shapes"].list.shape
    return [tf.TensorSpec(shape, dtype) for shape, dtype in zip(shapes, types.list.type)]


def set_specs(stage: Any, new: list[Any]) -> None:
    stage.ClearField("experimental_type")
    set_attributes(
        stage,
        output_types=[spec.dtype for spec in new],
        output_shapes=[spec.shape for spec in new],
    )


def set_attributes(node: Any, **attributes: Any) -> None:
    """Set attributes of a node, each as the type that its operation declares."""
    kinds = {attribute.name: attribute.type for attribute in operations.definition(node).attr}
    for name, value in attributes.items():
        attribute = node.attr[name]
        attribute.Clear()
        if kinds[name] == "list(type)":
            attribute.list.SetInParent()
            attribute.list.type.extend(tf.as_dtype(dtype).as_datatype_enum for dtype in value)
        elif kinds[name] == "list(shape)":
            attribute.list.shape.extend(shape.as_proto() for shape in value)
        elif kinds[name] == "type":
            attribute.type = value.as_datatype_enum
        elif kinds[name] == "tensor":
            attribute.tensor.CopyFrom(value)
        elif kinds[name] == "func":
            attribute.func.name = value
        else:
            setattr(attribute, {"bool": "b", "int": "i", "string": "s"}[kinds[name]], value)
