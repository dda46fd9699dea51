"""Runs one call of a model, split among the workers or whole."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from torch import overrides

from ...patching import replaces, replaces_everywhere
from . import exact_types, rows, rules
from .operations import Scope


class _Thread(threading.local):
    """Says what a thread is in the middle of."""

    is_in_call = False
    scope: Scope | None = None  # None while it computes whole


current = _Thread()


@contextlib.contextmanager
def _inside(scope: Scope | None) -> Iterator[None]:
    before = current.is_in_call, current.scope
    current.is_in_call, current.scope = True, scope
    try:
        yield
    finally:
        current.is_in_call, current.scope = before


class _Splitting(overrides.TorchFunctionMode):
    """Passes each of PyTorch's functions to its rule."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self._scope = scope

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if current.scope is not self._scope or torch._C._are_functorch_transforms_active():
            return function(*args, **(kwargs or {}))
        if not all(issubclass(kind, torch.Tensor) for kind in types):  # as a variable of Keras
            return _with_whole_arguments(function, *args, **(kwargs or {}))
        return rules.apply(self._scope, function, args, kwargs or {})


def _with_whole_arguments(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    rows.make_all_whole([args, kwargs])
    return function(*args, **kwargs)


def run_whole(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function as one process would."""
    # PyTorch's fast paths are off under any mode, even one that does nothing.
    is_splitting = isinstance(overrides._get_current_function_mode(), _Splitting)
    without_mode = overrides._pop_mode_temporarily() if is_splitting else contextlib.nullcontext()
    with _inside(None), without_mode:
        return _with_whole_arguments(function, *args, **kwargs)


def run_split(scope: Scope, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function on this worker's rows. All that it returns or keeps is whole afterwards."""
    # Every worker must find the same tensors alive at the end, so none may collect on its own.
    collects = gc.isenabled()
    gc.disable()
    try:
        with _uncompiled(), _inside(scope), _Splitting(scope):
            result = function(*args, **kwargs)
        gc.collect(0)
        scope.registry.make_all_whole()
        scope.arguments.require_same()
    except BaseException:
        scope.registry.has_failed = True
        raise
    finally:
        if collects:
            gc.enable()
    _average(scope, list(scope.running_statistics.values()))
    return result


def _uncompiled() -> Any:
    """Return a context in which compiled functions run as written, as split tensors need."""
    if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return contextlib.nullcontext()


def _average(scope: Scope, statistics: list[Any]) -> None:
    if statistics:
        means = scope.group.sum(torch.cat(statistics)) / scope.group.size
        for statistic, mean in zip(statistics, means.split([len(each) for each in statistics])):
            statistic.data.copy_(mean)


def run_inner(call: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a module from inside a call that is split."""
    if why_whole(module):
        return run_whole(call, module, *args, **kwargs)
    if not module._forward_hooks:
        return call(module, *args, **kwargs)
    # A hook may keep the output, and ask for its gradient later.
    with module.register_forward_hook(_make_output_whole, prepend=True):
        return call(module, *args, **kwargs)


def _make_output_whole(module: Any, inputs: Any, output: Any) -> None:
    rows.make_all_whole(output)


def why_whole(module: Any) -> str:
    """Say what keeps this module's own call from being split, if anything does."""
    is_optimized = type(module).__name__ == "OptimizedModule"  # its class is slow to import
    if is_optimized or module._compiled_call_impl or isinstance(module, torch.jit.ScriptModule):
        return "the model is compiled"
    if isinstance(module, torch.nn.DataParallel):
        return "the model is in a `DataParallel`"
    if module._get_backward_hooks()[1]:  # it sees the module's last operation, so not an exchange
        return "the model has a hook from `register_backward_hook`"
    if exact_types.are_checked_by(module.__class__):
        return "the model asks `type(x) is torch.Tensor`, where `isinstance` would let it be split"
    if isinstance(module, torch.nn.TransformerEncoder) and not module.training:
        # Splitting turns its fast path off, which gives other numbers at padded positions.
        is_trained = torch.is_grad_enabled() and all(p.requires_grad for p in module.parameters())
        if getattr(module, "use_nested_tensor", False) and not is_trained:
            return "the model is a `TransformerEncoder` in evaluation mode"
    return ""


def install() -> None:
    """Wrap the parts of PyTorch that a `TorchFunctionMode` does not see."""
    base = torch.autograd.Function.__base__  # code may hold on to a function's own `apply`

    def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
        original = super(base, kind).apply
        return run_whole(original, *args, **kwargs) if current.scope else original(*args, **kwargs)

    base.apply = classmethod(apply)
    for kind in (torch.autograd.Variable, torch.nn.Parameter):
        replaces(kind, "__new__")(_with_whole_arguments)
    replaces(torch.Tensor, "as_subclass")(_with_whole_arguments)
    for scripted in (torch.ScriptFunction, torch.ScriptMethod):
        replaces(scripted, "__call__")(_with_whole_arguments)
    # Its gradients may come in batches, which cannot be exchanged. `hessian` calls it too.
    replaces_everywhere(torch.autograd.functional.jacobian)(run_whole)

    @replaces_everywhere(torch.utils.checkpoint.checkpoint)
    def checkpoint(original: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        # The function runs again in the backward pass, and must find everything as it was.
        scope = current.scope
        if scope is None:
            return original(functools.partial(run_whole, function), *args, **kwargs)
        scope.registry.make_all_whole()
        return run_whole(original, functools.partial(_run_apart, scope, function), *args, **kwargs)


def _run_apart(outer: Scope, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a part of a model as if it were a model of its own."""
    stop = torch.utils.checkpoint._StopRecomputationError

    def run_until_stopped() -> Any:
        # A second run ends early. That is no failure, so what the part has kept must become whole.
        with contextlib.suppress(stop):
            return function(*args, **kwargs)
        return stop

    scope = outer.for_part()
    result = run_split(scope, run_until_stopped)
    if result is stop:
        raise stop
    outer.own_rows = outer.own_rows or scope.own_rows
    return result
