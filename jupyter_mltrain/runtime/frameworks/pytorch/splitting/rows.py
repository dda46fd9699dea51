"""A tensor of which each worker holds only its own rows, until something needs them all."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .....errors import Error
from .exchanges import Gather
from .group import Group
from .layout import Layout

_BYPASSED = "mltrain: bypassed"  # a key in the metadata of a node of autograd


@dataclass
class Part:
    """What a worker has of a split tensor."""

    own: Any  # its rows, as an ordinary tensor
    layout: Layout
    registry: Registry
    number: int  # the same on every worker
    base: Any = None  # the split tensor that this is a view of
    remake_view: Callable[[Any], Any] | None = None  # from the whole base
    views: list[int] = field(default_factory=list)  # by their numbers
    has_consumers: bool = False  # operations on `own` that gradients come back from


class _EqualsTensor(torch._C._TensorMeta):
    """Makes `type(x) == torch.Tensor` true for a split tensor."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is torch.Tensor

    __hash__ = type.__hash__  # so that the sets in which PyTorch collects types tell the two apart


class Rows(torch.Tensor, metaclass=_EqualsTensor):
    """Has the shape of the whole tensor, so that the model's code sees no difference."""

    _part: Part

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._part.registry.has_failed:  # the model that has kept it can still be stored
            return type(None), ()
        make_whole(self)
        return torch.Tensor.__reduce_ex__(self, protocol)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """Run a function that is called where nothing is being split, as in another thread."""
        with torch._C.DisableTorchFunctionSubclass():
            make_all_whole([args, kwargs])
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        raise Error(
            "cannot-distribute",
            "The model passes an activation to code that needs the whole batch, such as a C++ "
            "extension, `torch.vmap` or `torch.Tensor(x)`, but each worker has only its own rows. "
            f"That code has called `{function}`.",
            "Call that code from a `torch.autograd.Function`, or train with `--workers 1`.",
        )


def is_split(value: Any) -> bool:
    return type(value) is Rows


class Registry:
    """Makes the split tensors of one call of a model, and knows those that are still alive."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.has_failed = False  # so the other workers may be anywhere
        self._numbers = itertools.count()
        self._alive: dict[int, weakref.ref[Rows]] = {}

    def __bool__(self) -> bool:
        return bool(self._alive)

    def add(self, own: Any, layout: Layout) -> Any:
        """Return the split tensor of which this worker has these rows."""
        shape = layout.whole_shape(own)
        tensor = torch.Tensor._make_wrapper_subclass(
            Rows, shape, dtype=own.dtype, device=own.device
        )
        tensor._part = Part(own, layout, self, next(self._numbers))
        self._alive[tensor._part.number] = weakref.ref(tensor)
        return tensor

    def add_derived(
        self, own: Any, layout: Layout, source: Any, remake: Callable[[Any], Any]
    ) -> Any:
        """Return the result of an operation on `source`, which may be that tensor or its view."""
        source_part = source._part
        if own is source_part.own:
            return source
        tensor = self.add(own, layout)
        if own.untyped_storage().data_ptr() == source_part.own.untyped_storage().data_ptr():
            tensor._part.base = source
            tensor._part.remake_view = torch.set_grad_enabled(torch.is_grad_enabled())(remake)
            source_part.views.append(tensor._part.number)
        else:
            note_consumer(source, own)
        return tensor

    def make_all_whole(self) -> None:
        for number in list(self._alive):
            make_whole(self._find(number))

    def _find(self, number: int) -> Any:
        reference = self._alive.get(number)
        return reference and reference()

    def replace(self, tensor: Any, whole: Any) -> None:
        """Turn a split tensor into this whole one, and its views into views of that."""
        part = vars(tensor).pop("_part")
        del self._alive[part.number]
        # `torch.utils.swap_tensors` refuses weak references, such as an RNN has to its weights.
        assert tensor._use_count() == whole._use_count() == 1
        tensor.__class__, whole.__class__ = type(whole), Rows
        torch._C._swap_tensor_impl(tensor, whole)
        if part.has_consumers and tensor.grad_fn:
            tensor.grad_fn.metadata[_BYPASSED] = True
        for number in part.views:
            view = self._find(number)
            if view is not None:
                whole_view = view._part.remake_view(tensor)
                self.replace(view, tensor.view_as(tensor) if whole_view is tensor else whole_view)


def make_whole(tensor: Any) -> None:
    """Turn a split tensor into an ordinary one, in place, so that all who hold it have that."""
    if not is_split(tensor):
        return
    while tensor._part.base is not None:
        tensor = tensor._part.base
    part, own = tensor._part, tensor._part.own
    if part.registry.has_failed:
        raise RuntimeError("This tensor has no values, because the `forward` that made it failed.")
    # The modes are those in which it was computed, whatever they are where it is first needed.
    inference, grad = torch.inference_mode, torch.set_grad_enabled
    with torch._C.DisableTorchFunction(), inference(own.is_inference()), grad(own.requires_grad):
        part.registry.replace(tensor, Gather.apply(own, part.registry.group, part.layout))


def make_all_whole(value: Any) -> None:
    for tensor in _split_tensors_in(value):
        make_whole(tensor)


def _split_tensors_in(value: Any) -> Iterator[Any]:
    if is_split(value):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _split_tensors_in(each)


def note_consumer(tensor: Any, result: Any) -> None:
    """Note that a result has been computed from the rows of a split tensor."""
    while result.requires_grad and tensor is not None:
        tensor._part.has_consumers = True
        tensor = tensor._part.base


def require_complete_gradient(tensor: Any) -> None:
    """Raise if some of a tensor's gradient goes to its rows, and so passes the whole tensor by."""
    make_whole(tensor)
    node = getattr(tensor, "grad_fn", None)
    if node is not None and node.metadata.get(_BYPASSED):
        raise Error(
            "cannot-distribute",
            "The code asks for the gradient of an activation that later layers of the model have "
            "already used, and each worker has that gradient only for its own rows.",
            "Take the activation in a forward hook of its layer, or call `retain_grad()` as soon "
            "as it is computed. Or train with `--workers 1`.",
        )
