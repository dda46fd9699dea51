"""Has `backward` and `torch.autograd.grad` do what they do in one process, with any options."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...patching import replaces, replaces_everywhere
from . import rows


@dataclass
class _Weights:
    """Says how one model's gradients are summed. Its weights are known by their ids."""

    passes_before: int  # backward passes before the model's first call
    trainable: set[int] = field(default_factory=set)
    bucketed: set[int] = field(default_factory=set)  # in its last call
    apart: set[int] = field(default_factory=set)  # asked for without the rest


class Gradients:
    """Follows the backward passes, to choose the weights whose gradients are summed in buckets.

    To autograd, a model's buckets make each weight depend on all layers. So a pass with
    `inputs=head.parameters()` would run the trunk too, and free its graph. Weights that are asked
    for like that stay out of the buckets, and so do all until a first pass has shown which.
    """

    def __init__(self) -> None:
        self._passes = 0
        self._models = WeakIdKeyDictionary()

    def install(self, is_active: Callable[[], bool]) -> None:
        def wrap(function: Any) -> None:
            signature = inspect.signature(function)

            @replaces_everywhere(function)
            def run_uncompiled(*args: Any, **kwargs: Any) -> Any:
                if torch.compiler.is_compiling():
                    return torch.compiler.disable(run_pass)(*args, **kwargs)
                return run_pass(*args, **kwargs)

            def run_pass(original: Any, *args: Any, **kwargs: Any) -> Any:
                if not is_active():
                    return original(*args, **kwargs)
                return self._run_pass(original, signature.bind(*args, **kwargs).arguments)

        wrap(torch.autograd.backward)
        wrap(torch.autograd.grad)

        def watch_gradient(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
            rows.require_complete_gradient(tensor)
            return original(tensor, *args, **kwargs)

        for name in ("retain_grad", "register_hook"):
            replaces(torch.Tensor, name)(watch_gradient)

    def to_bucket(self, module: Any, trainable: list[Any]) -> list[Any]:
        """Return the weights that go into buckets in a model's next call."""
        known = self._models.get(module)
        if known is None or known.passes_before == self._passes:
            return []
        return [weight for weight in trainable if id(weight) not in known.apart]

    def note_call(self, module: Any, trainable: list[Any], bucketed: list[Any]) -> None:
        known = self._models.setdefault(module, _Weights(self._passes))
        known.trainable, known.bucketed = set(map(id, trainable)), set(map(id, bucketed))

    def _run_pass(self, original: Any, arguments: dict[str, Any]) -> Any:
        self._passes += 1
        if isinstance(arguments.get("inputs"), Iterator):
            arguments["inputs"] = tuple(arguments["inputs"])
        inputs = _as_list(arguments.get("inputs"))
        for tensor in inputs:
            rows.require_complete_gradient(tensor)
        asked = {id(each) for each in inputs if isinstance(each, torch.nn.Parameter)}
        for known in self._models.values() if asked else ():
            if not known.trainable <= asked:
                known.apart |= known.trainable & asked
            if known.bucketed & asked and not known.bucketed <= asked:  # too late for this graph
                arguments["retain_graph"] = True
        if arguments.pop("is_grads_batched", False):
            return _one_by_one(original, arguments)
        return original(**arguments)


def _one_by_one(grad: Any, arguments: dict[str, Any]) -> Any:
    """Stand in for `is_grads_batched=True`, whose batches of gradients cannot be exchanged."""
    batches = _as_list(arguments.get("grad_outputs"))
    if not batches or not all(torch.is_tensor(each) and each.ndim for each in batches):
        return grad(**arguments, is_grads_batched=True)  # which says what is wrong
    results = [
        grad(**{**arguments, "grad_outputs": vectors, "retain_graph": True})
        for vectors in zip(*batches)
    ]
    columns = zip(*map(_as_list, results))
    stacked = tuple(None if each[0] is None else torch.stack(each) for each in columns)
    return dict(zip(results[0], stacked)) if isinstance(results[0], dict) else stacked


def _as_list(tensors: Any) -> list[Any]:
    if tensors is None:
        return []
    if isinstance(tensors, (torch.Tensor, torch.autograd.graph.GradientEdge)):
        return [tensors]
    return list(tensors.values() if isinstance(tensors, Mapping) else tensors)
