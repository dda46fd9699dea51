"""Follows a training loop: its calls of models, its updates of weights, and its end."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .....errors import Error
from ....job import Job
from ....job_config import Mode
from ...patching import replaces, replaces_everywhere
from ...saved_files import SavedFiles
from . import agreement, calls, meetings
from .arguments import Compared
from .buckets import Buckets
from .gradients import Gradients
from .group import Group
from .meetings import Point
from .operations import Scope, is_ordinary
from .steps import Steps


class Loop:
    """Splits the calls of models among the workers, and checks that they train one model."""

    def __init__(self, job: Job) -> None:
        self.is_on = True  # until the code distributes itself
        self.saved_files = SavedFiles(job.launch.attempt_name)
        self._job = job
        self._pid = os.getpid()
        self._thread = threading.current_thread()
        self._group: Group | None = None
        # Code that may yet join the workers itself is left alone until it updates weights.
        self._expects_a_loop = job.launch.config.mode is Mode.DATA_PARALLEL
        self._unchecked: agreement.Model | None = None  # trained since the last check of an update
        self._steps = Steps(job)
        self._gradients = Gradients()

    def install(self) -> None:
        calls.install()
        self._gradients.install(lambda: self.is_active)
        replaces(torch.nn.Module, "__call__")(self._call)
        replaces_everywhere(torch.save)(self._save)
        register_optimizer_step_pre_hook(self._before_step)

    @property
    def is_active(self) -> bool:
        """Tell whether this process takes part. A fork, such as a `DataLoader`'s, does not."""
        return self.is_on and os.getpid() == self._pid

    @property
    def group(self) -> Group:
        """Return the workers' group. They join one another when it is first asked for."""
        if threading.current_thread() is not self._thread:
            raise Error(
                "cannot-distribute",
                "The code trains in a thread of its own, where the workers cannot keep in step.",
                "Train in the main thread, or with `--workers 1`.",
            )
        if self._group is None:
            self._group = Group(self._job)
        return self._group

    def check_update(self, gradients: Iterable[Any]) -> None:
        """Raise unless every worker is about to update its weights by these gradients."""
        if torch.compiler.is_compiling():
            torch.compiler.disable(self._check_update)(gradients)
        else:
            self._check_update(gradients)

    def _check_update(self, gradients: Iterable[Any]) -> None:
        if not self.is_active or calls.current.is_in_call:
            return
        if self._job.launch.config.input == "own":
            raise Error(
                "cannot-distribute",
                "`--input own` does not apply to PyTorch, whose workers share each batch.",
                "Leave it out. For workers that read their own rows, use "
                "`DistributedDataParallel` with a `DistributedSampler`.",
            )
        meetings.require_same(self.group, Point.UPDATE, _norms(gradients))
        self._unchecked = None
        self._steps.end_step(self.group.seconds)

    def finish(self) -> None:
        """Raise if other workers still train, or if a loop with no optimizer has trained apart."""
        if not self.is_active or not (self._group or self._expects_a_loop):
            return
        if self._job.launch.why_ports_are_open:  # so no worker has joined
            return
        self._steps.flush()
        weights = self._unchecked.trainable if self._unchecked else []
        table = meetings.meet_all(self.group, Point.END, bool(weights), *meetings.summary(weights))
        if all(row[0] for row in table) and meetings.differ([row[1:] for row in table]):
            raise meetings.batches_differ()

    def _call(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Stand in for `Module.__call__`."""
        if torch.compiler.is_compiling():
            return original(module, *args, **kwargs)
        if calls.current.scope:
            return calls.run_inner(original, module, *args, **kwargs)
        if calls.current.is_in_call or not self._may_meet():
            return original(module, *args, **kwargs)
        return self._call_model(functools.partial(original, module), module, args, kwargs)

    def _may_meet(self) -> bool:
        if not self.is_active or threading.current_thread() is not self._thread:
            return False
        is_traced = torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack()
        has_tangents = forward_ad._current_level >= 0
        if is_traced or has_tangents or torch._C._are_functorch_transforms_active():
            return False
        return bool(self._group) or (self._expects_a_loop and torch.is_grad_enabled())

    def _call_model(self, call: Any, module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Make an outermost call: split if all the workers make it, and else whole."""
        model = agreement.Model(module)
        trains = bool(model.trainable) and torch.is_grad_enabled()
        if not model.weights or not (trains or self._group):
            return call(*args, **kwargs)
        inputs = agreement.Inputs(args, kwargs)
        if not inputs.tensors:  # the modules that it calls may get some
            return call(*args, **kwargs)
        reason = calls.why_whole(module)
        if not model.is_ordinary:
            reason = "the model has weights that are lazy, sparse, quantized or of a subclass"
        if trains:
            self._steps.begin_training_call()
            self._unchecked = model if model.is_ordinary else None
        elif inputs.has_objects:  # a cache would be exchanged whole for each token
            reason = "the model is given an object that holds tensors"
        point = Point.TRAINING_CALL if trains else Point.EVALUATION
        bucketed = self._gradients.to_bucket(module, model.trainable) if trains else []
        if not reason and not agreement.can_share(self.group, point, model, inputs, len(bucketed)):
            reason = "the workers call the model with different inputs or hooks"
        if reason:
            self._steps.note_whole(reason)
            return calls.run_whole(call, *args, **kwargs)
        if trains:
            self._gradients.note_call(module, model.trainable, bucketed)
        compared = Compared(model.state, inputs.tensors)
        scope = Scope(self._job, self.group, Buckets(self.group, bucketed), compared)
        result = calls.run_split(scope, call, *args, **kwargs)
        if trains:
            self._steps.note_split(scope)
        else:
            self._steps.end_evaluation(self.group.seconds)
        return result

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        if self.is_on:
            groups = optimizer.param_groups
            self.check_update([each.grad for group in groups for each in group["params"]])

    def _save(self, original: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        """Stand in for `torch.save`, so that no worker reads a file that another is writing."""
        if not (self.is_on and isinstance(f, (str, os.PathLike))):
            return original(obj, f, *args, **kwargs)
        path = Path(f).resolve()
        if not os.access(path.parent, os.W_OK) or (path.exists() and not path.is_file()):
            return original(obj, f, *args, **kwargs)
        with self.saved_files.replacing(str(path)) as aside:
            return original(obj, aside, *args, **kwargs)


def _norms(gradients: Iterable[Any]) -> list[Any]:
    """Return the norms of the gradients, as one tensor for each device."""
    by_device: dict[Any, list[Any]] = {}
    for gradient in gradients:
        if isinstance(gradient, torch.Tensor) and gradient.is_sparse:
            gradient = gradient._values()
        if is_ordinary(gradient):
            by_device.setdefault(gradient.device, []).append(gradient.detach())
    return [torch.stack(torch._foreach_norm(each)) for each in by_device.values()]
