"""PyTorch: processes start as under torchrun. A loop that joins no group is split among them."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..base import Framework, Packages, Session, Variables

if TYPE_CHECKING:
    from ...bundle import Bundle
    from ...job import Job
    from ...values.support import ValueSupport
    from ..planning import Distribution, JobRequest

# The CUDA of the images, from each release on. An older one suits more clusters' drivers.
_CUDA_SINCE = {(2, 15): "13.0", (2, 6): "12.6", (0, 0): "12.4"}


class PyTorch(Framework):
    """Describes PyTorch and its jobs."""

    name = "pytorch"
    title = "PyTorch"
    packages = Packages(modules=("torch",), builds=(("torch",),))
    variables = Variables(read_at_import=("TORCH", "PYTORCH"))
    kind = "pytorchjob"
    workloads = ("pytorchjob", "trainjob", "job")
    has_process_per_gpu = True
    opens_ports = True

    def is_named_in(self, words: set[str]) -> bool:
        if "transformers" in words and any(word.endswith("Trainer") for word in words):
            return True  # its tokenizers alone need no framework
        return bool(words & {"torch", "lightning", "pytorch_lightning", "accelerate", "peft"})

    def plan(self, request: JobRequest, distribution: Distribution) -> None:
        from . import planning

        request.refuse_extra_roles(self.title)
        request.require("torch", ["torch"])
        planning.plan(request, distribution)

    def default_image(self, with_gpus: bool) -> str:
        from ..planning import installed_release

        release = installed_release("torch")
        series = tuple(int(number) for number in release.split(".")[:2])
        cuda = next(cuda for since, cuda in _CUDA_SINCE.items() if series >= since)
        return f"pytorch/pytorch:{release}-cuda{cuda}-cudnn9-runtime"

    def environment(self, job: Job) -> dict[str, str]:
        from . import environment

        return environment.variables(job)

    def preload(self) -> None:
        for part in (".session", ".values"):
            importlib.import_module(part, __name__)

    def start_session(self, job: Job, bundle: Bundle, below: Session) -> Session:
        from .session import PyTorchSession

        return PyTorchSession(job)

    def value_support(self, receiver_env: Mapping[str, str]) -> ValueSupport:
        from .values import PyTorchValues

        return PyTorchValues()

    def train_one_step(self) -> None:
        import torch

        model = torch.nn.Linear(1, 1)
        model(torch.ones(2, 1)).sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
