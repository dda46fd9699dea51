"""Pickles what `torch.compile` has returned as the call that compiles it again on arrival."""

from __future__ import annotations

import inspect
import os
import shutil
from types import FunctionType
from typing import Any

import torch

from ...job import Job
from ...values.support import Pickling, Updating
from . import reducing

_arrived: set[int] = set()  # in a job, the ids of the compiled modules among its inputs


def is_compiled(value: Any) -> bool:
    if type(value) is FunctionType:
        is_dynamos = value.__globals__.get("__name__") == "torch._dynamo.eval_frame"
        return is_dynamos and "_torchdynamo_orig_callable" in vars(value)
    return type(value).__name__ == "OptimizedModule" and "_orig_mod" in value._modules


def reduce(dump: Pickling, value: Any) -> Any:
    """Return how to rebuild a compiled function or module. A job's own module comes back bare."""
    if not is_compiled(value):
        return NotImplemented
    if Job.current and type(value) is not FunctionType and id(value) not in _arrived:
        return reducing.as_another(_inside(value))
    return _compile, (_inside(value), _options_of(value))


def options_to_send(call: Any) -> dict[str, Any] | None:
    """Return the options of a module that has been compiled in place, unless a job did that."""
    return _options_of(call) if is_compiled(call) and not Job.current else None


def _inside(value: Any) -> Any:
    if type(value) is FunctionType:
        return vars(value)["_torchdynamo_orig_callable"]
    return value._orig_mod


def _options_of(value: Any) -> dict[str, Any] | None:
    """Return the arguments that `torch.compile` had, or None for `torch.compiler.disable`."""
    if type(value) is FunctionType:
        context = inspect.getclosurevars(value).nonlocals["self"]
    else:
        context = value.dynamo_ctx
    backend = context.callback
    if backend is None:
        return None
    while inner := _backend_inside(backend):
        backend = inner
    options = {"dynamic": context._dynamic, "fullgraph": getattr(context, "fullgraph", False)}
    if hasattr(backend, "config"):
        return options | {"backend": "inductor", "options": dict(backend.config)}
    if hasattr(backend, "compiler_fn"):
        is_named = backend.compiler_name in torch.compiler.list_backends(())
        chosen = backend.compiler_name if is_named else backend.compiler_fn
        return options | {"backend": chosen, **backend.kwargs}
    return options | {"backend": backend}


def _backend_inside(callback: Any) -> Any:
    """Return what one of Dynamo's wrappers calls. Releases of PyTorch differ in its name."""
    names = ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable")
    return next((getattr(callback, name) for name in names if hasattr(callback, name)), None)


def usable(options: dict[str, Any]) -> dict[str, Any]:
    """Return options that work here. Inductor needs a compiler, which many images lack."""
    compilers = (os.environ.get("CXX", "g++"), "clang++", "cl")
    if options["backend"] == "inductor" and not any(map(shutil.which, compilers)):
        return {"backend": "eager"}
    return options


def _compile(inside: Any, options: dict[str, Any] | None) -> Any:
    if options is None:
        return torch.compiler.disable(inside)
    value = torch.compile(inside, **usable(options))
    if Job.current:
        _arrived.add(id(value))
    return value


def update_in_place(update: Updating, original: Any, copy: Any) -> Any:
    """Return a compiled value around the notebook's own module or function."""
    inside = update.adopt(_inside(copy))
    if is_compiled(original) and _inside(original) is inside:
        return original
    return copy if inside is _inside(copy) else _compile(inside, _options_of(copy))
