"""JAX: each process runs on its own, unless the code joins them itself.

A job gets it as the back end of Keras, or with `--framework jax`. Other JAX code is plain Python.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..base import Framework, Packages, Session, Variables, python_image

if TYPE_CHECKING:
    from ...bundle import Bundle
    from ...job import Job
    from ...values.support import ValueSupport
    from ..planning import Distribution, JobRequest


class Jax(Framework):
    """Describes JAX and its jobs."""

    name = "jax"
    title = "JAX"
    packages = Packages(modules=("jax",), builds=(("jax",), ("jaxlib",)))
    variables = Variables(
        read_at_import=("JAX",), to_spare_gpu={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    )

    def plan(self, request: JobRequest, distribution: Distribution) -> None:
        request.refuse_extra_roles(self.title)
        distribution.lacking_in_image.append(self._requirement("jax"))

    def default_image(self, with_gpus: bool) -> str:
        return python_image()

    def gpu_packages(self) -> list[str]:
        return [self._requirement("jax[cuda12]")]

    def _requirement(self, name: str) -> str:
        from ..planning import installed_version

        version = installed_version("jax")
        return f"{name}=={version}" if version else name

    def preload(self) -> None:
        for part in (".session", ".values"):
            importlib.import_module(part, __name__)

    def start_session(self, job: Job, bundle: Bundle, below: Session) -> Session:
        from .session import JaxSession

        return JaxSession(job)

    def value_support(self, receiver_env: Mapping[str, str]) -> ValueSupport:
        from .values import JaxValues

        return JaxValues()

    def train_one_step(self) -> None:
        import jax

        jax.grad(lambda weight: weight * weight)(1.0)
