"""The interface between a framework and everything else.

A library's folder describes it in a subclass of `Library`. Every process imports these
descriptions, so they import nothing heavy: each method imports the part that does its work.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..bundle import Bundle
    from ..job import Job
    from ..values.support import ValueSupport
    from .planning import Clues, Distribution, JobRequest


class Packages:
    """Says what a framework consists of, for Python's imports and for pip."""

    def __init__(
        self,
        modules: tuple[str, ...] = (),
        builds: tuple[tuple[str, ...], ...] = (),
        requirements: tuple[str, ...] = (),
        dependency_bounds: tuple[str, ...] = (),
        same_version: tuple[str, ...] = (),
    ) -> None:
        self.modules = modules  # its top-level modules, the main one first
        self.builds = builds  # each row names the packages that install one module
        self.requirements = requirements  # its own versions that are known to work
        self.dependency_bounds = dependency_bounds  # bounds that it does not tell pip about
        self.same_version = same_version  # a pod needs the notebook's version of these


class Variables:
    """Names the environment variables that a framework reads. Every job has them set."""

    def __init__(
        self,
        at_start: Mapping[str, str] | None = None,
        threads: tuple[str, ...] = (),
        read_at_import: tuple[str, ...] = (),
        to_spare_gpu: Mapping[str, str] | None = None,
    ) -> None:
        self.at_start = at_start or {}  # the defaults that a process starts with
        self.threads = threads  # the names that limit its threads
        self.read_at_import = read_at_import  # prefixes of the names that act as it loads
        self.to_spare_gpu = to_spare_gpu or {}  # with these, it takes GPU memory only as needed


class Session:
    """Stands for a framework that is ready in one process of a job."""

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Enter the context in which values from the notebook are rebuilt."""
        yield

    @contextmanager
    def running(self) -> Iterator[None]:
        """Enter the context of the user's code, where its exceptions may become coded errors."""
        yield

    def has_joined_peers(self) -> bool:
        """Tell whether the code itself has joined this process to the other workers."""
        return False

    def finish(self) -> None:
        """Act on the end of the user's code."""


class Library:
    """Describes a library that trains models. It is a `Framework` or a `HighLevelApi`.

    A subclass sets `name`, `title` and `packages`, and implements `train_one_step` for the doctor.
    """

    name: str  # as in `--framework` and in stored plans
    title: str  # as in messages
    packages = Packages()
    variables = Variables()
    cache_folders: tuple[str, ...] = ()  # under the user's home; they are no input of a step

    @property
    def module(self) -> str:
        """Return the name by which code imports it."""
        return self.packages.modules[0]

    # Where the job is submitted. These must not import the library itself.

    def is_named_in(self, words: set[str]) -> bool:
        """Tell whether code with these names, attributes and imports uses it."""
        return False

    def plan(self, request: JobRequest, distribution: Distribution) -> None:
        """Fill in how the job is distributed, or raise an `Error` that says why it cannot be."""

    def prepare_to_load(self, state: dict[str, Any]) -> None:
        """Act before values arrive that may import it. `state` is their sender's global state."""

    # In a process of the job.

    def preload(self) -> None:
        """Import it and our parts for it. No operation may run, as the process may yet fork."""

    def start_session(self, job: Job, bundle: Bundle, below: Session) -> Session:
        """Ready it for the user's code. `below` is the session of the framework it runs on."""
        return below

    # In any process that has imported it.

    def value_support(self, receiver_env: Mapping[str, str]) -> ValueSupport:
        """Return what moves its values and its global state to a process with this `--env`."""
        from ..values.support import ValueSupport

        return ValueSupport()

    def train_one_step(self) -> None:
        """Take one small step of training, to show that the installation works."""
        raise NotImplementedError


class Framework(Library):
    """Describes a library that a job is set up for. The defaults suit one that runs alone."""

    kind = "job"  # the kind of run; any other, such as `tfjob`, asks for this framework
    workloads: tuple[str, ...] = ("job",)  # what a job can run as on a cluster
    has_process_per_gpu = False  # even when the job is not data-parallel
    opens_ports = False  # whether the processes of a job listen for one another, with no login

    @property
    def is_plain_python(self) -> bool:
        return not self.packages.modules

    def default_image(self, with_gpus: bool) -> str:
        """Name the container image that matches the installed version."""
        raise NotImplementedError

    def gpu_packages(self) -> list[str]:
        """List what the default image needs before it can use a GPU."""
        return []

    def gpu_check(self) -> str | None:
        """Return the code for `mltrain doctor --gpu`, which is in its folder's `gpu_check.py`."""
        script = Path(inspect.getfile(type(self))).with_name("gpu_check.py")
        return script.read_text(encoding="utf-8") if script.exists() else None

    def environment(self, job: Job) -> dict[str, str]:
        """Return the variables that tell a process of the job its peers and its GPUs."""
        return job.launch.gpu_variables(job.launch.gpus)


class HighLevelApi(Library):
    """Describes a library that runs on one of several frameworks, and shares its job."""

    def framework_for(self, clues: Clues) -> str | None:
        """Name the framework that it will run on, unless that is none of ours."""
        raise NotImplementedError

    def is_loaded_with(self, framework: Framework, environment: Mapping[str, str]) -> bool:
        """Tell whether a process of the framework's job readies it, given these variables."""
        raise NotImplementedError


def python_image() -> str:
    """Name the container image that has this version of Python and nothing else."""
    return f"python:{sys.version_info.major}.{sys.version_info.minor}"
