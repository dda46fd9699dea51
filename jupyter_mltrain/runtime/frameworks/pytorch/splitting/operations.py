"""Runs one of PyTorch's functions on this worker's rows, in the way that a rule says."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Union

import torch

from ....job import Job
from . import rows
from .arguments import Arguments, Compared
from .buckets import Buckets
from .exchanges import Cut, Share
from .group import Group
from .layout import Edges, Layout, even_edges
from .rows import is_split

Key = Union[int, str]  # the position or the name of an argument
Axes = Sequence[Union[int, None]]  # one for each operand; None for one that is needed whole

_ORDINARY_TYPES = (torch.Tensor, torch.nn.Parameter)
_IN_PLACE_OPERATORS = {
    f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "pow", "and", "or")
}


class Scope:
    """What the operations of one call of a model have in common."""

    def __init__(self, job: Job, group: Group, buckets: Buckets, compared: Compared) -> None:
        self.job = job
        self.group = group
        self.registry = rows.Registry(group)
        self.arguments = Arguments(group, compared)
        self.own_rows = 0  # of the first operation that was split
        self.normalizes = False
        self.running_statistics: dict[int, Any] = {}  # that have seen only this worker's rows
        self._buckets = buckets
        self._derived: dict[Any, tuple[Any, Any]] = {}  # holds each source, so no id is reused

    def for_part(self) -> Scope:
        """Return a scope for a part of the call, whose gradients go into the same buckets."""
        return Scope(self.job, self.group, self._buckets, self.arguments.compared)

    def own_part(self, tensor: Any, layout: Layout | None) -> Any:
        """Return what an operation on rows gets for a tensor: its rows, or else all of it."""
        if is_split(tensor):
            return tensor._part.own
        if id(tensor) not in self.running_statistics:
            self.arguments.note_whole(tensor)
        if not (tensor.requires_grad and torch.is_grad_enabled()):
            return layout.rows_of(tensor, self.group.rank) if layout else tensor
        alias = None if layout else self._buckets.alias(tensor)
        if alias is not None:
            return alias
        # Each costs an exchange in the backward pass, so it is made only once.
        key = id(tensor), tensor._version, tensor.data_ptr(), layout
        if key not in self._derived:
            part = (
                Cut.apply(tensor, self.group, layout) if layout else Share.apply(tensor, self.group)
            )
            self._derived[key] = tensor, part
        return self._derived[key][1]


class Operation:
    """One call of a function. A rule returns its result, or `NotImplemented` to run it whole."""

    def __init__(self, scope: Scope, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.scope = scope
        self.function = function
        self.args = args
        self.kwargs = kwargs
        self.operands = list(_tensors_in(args, kwargs))

    @property
    def input(self) -> Any:
        return self.operands[0][1]

    @property
    def is_ordinary(self) -> bool:
        """Tell whether rules apply: it has dense tensors, its input comes first, and no `out`."""
        position = 1 if self.function is torch.einsum else 0
        if (
            not self.operands
            or self.operands[0][0] != position
            or self.kwargs.get("out") is not None
        ):
            return False
        return all(is_split(tensor) or is_ordinary(tensor) for _, tensor in self.operands)

    @property
    def is_in_place(self) -> bool:
        name = self.function.__name__
        if name.endswith("__"):
            return name in _IN_PLACE_OPERATORS
        return name.endswith("_") or bool(self.kwargs.get("inplace"))

    def get(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def edges_for(self, axis: int, operand: Any = None) -> Edges | None:
        """Return how a costly operation splits this axis of its input, or of another operand."""
        tensor = self.input if operand is None else operand
        if is_split(tensor) and tensor._part.layout.axis == axis:
            edges: Edges = tensor._part.layout.edges
            return edges
        return even_edges(tensor.shape[axis], self.scope.group.size)

    def axes(self, by_argument: Mapping[Key, int]) -> Axes:
        """Return the axes of the operands, from those of the arguments that have rows."""
        return [by_argument.get(key) for key, _ in self.operands]

    def run_on_input(self, result_axis: int | None = None) -> Any:
        """Run it on the rows of its input, which is split, with any other operands whole."""
        axis, edges = self.input._part.layout
        return self.run(edges, self.axes({0: axis}), axis if result_axis is None else result_axis)

    def run(self, edges: Edges | None, axes: Axes, result_axes: int | Sequence[int]) -> Any:
        """Run it on the rows that the operands have along these axes."""
        if edges is None:
            return NotImplemented
        result = self.compute(edges, axes)
        return result if result is NotImplemented else self.wrap(result, edges, result_axes)

    def compute(self, edges: Edges, axes: Axes) -> Any:
        """Return this worker's part of the result."""
        tensors = [tensor for _, tensor in self.operands]
        layouts = [None if axis is None else Layout(axis, edges) for axis in axes]
        pairs = list(zip(tensors, layouts))
        if any(layout and tensor.shape[layout.axis] != edges[-1] for tensor, layout in pairs):
            return NotImplemented
        for tensor, layout in pairs:
            if is_split(tensor) and tensor._part.layout != layout:
                rows.make_whole(tensor)
        if self.is_in_place and not is_split(self.input):
            return NotImplemented
        if not self.scope.own_rows:
            self.scope.own_rows = Layout(0, edges).count(self.scope.group.rank)
        self.scope.arguments.note_call(self.function, self.args, self.kwargs)
        return self.call_with([self.scope.own_part(*pair) for pair in pairs])

    def call_with(self, tensors: list[Any]) -> Any:
        """Call the function with these tensors in place of its operands."""
        remaining = iter(tensors)

        def substitute(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                kind = list if isinstance(value, list) else tuple
                return kind(next(remaining) if torch.is_tensor(v) else v for v in value)
            return next(remaining) if torch.is_tensor(value) else value

        args = [substitute(value) for value in self.args]
        kwargs = {name: substitute(value) for name, value in self.kwargs.items()}
        return self.function(*args, **kwargs)

    def wrap(self, result: Any, edges: Edges, axes: int | Sequence[int]) -> Any:
        """Return the split tensors for this worker's part of one result, or of several."""
        if not isinstance(result, (tuple, list)):
            assert isinstance(axes, int)
            return self._wrap_one(result, Layout(axes, edges), None)
        each_axis = [axes] * len(result) if isinstance(axes, int) else axes
        pairs = enumerate(zip(result, each_axis))
        return type(result)([self._wrap_one(own, Layout(a, edges), i) for i, (own, a) in pairs])

    def _wrap_one(self, own: Any, layout: Layout, index: int | None) -> Any:
        if not torch.is_tensor(own):
            return own
        for _, tensor in self.operands[1:]:
            if is_split(tensor):
                rows.note_consumer(tensor, own)
        if not is_split(self.input):
            return self.scope.registry.add(own, layout)
        remake = _repeat(self.function, self.args[1:], self.kwargs, index)
        return self.scope.registry.add_derived(own, layout, self.input, remake)


def is_ordinary(tensor: Any) -> bool:
    """Tell whether a tensor is dense, and has its values on the CPU or a GPU."""
    if is_split(tensor) or type(tensor) not in _ORDINARY_TYPES:
        return False
    if tensor.layout is not torch.strided:
        return False
    return (tensor.is_cpu or tensor.is_cuda) and not (tensor.is_nested or tensor.is_quantized)


def _repeat(function: Any, args: Any, kwargs: Any, index: int | None) -> Callable[[Any], Any]:
    """Return a function that makes the same call for another input."""

    def repeat(whole: Any) -> Any:
        result = function(whole, *args, **kwargs)
        return result if index is None else result[index]

    return repeat


def _tensors_in(args: Any, kwargs: dict[str, Any]) -> Iterator[tuple[Key, Any]]:
    arguments: list[tuple[Key, Any]] = [*enumerate(args), *kwargs.items()]
    for key, value in arguments:
        for each in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(each, torch.Tensor):
                yield key, each
