"""The registry of frameworks. The rest of the package finds each of them through here."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from . import jax, keras, none, pytorch, tensorflow
from .base import Framework as Framework
from .base import HighLevelApi, Session
from .base import Library as Library

if TYPE_CHECKING:
    from ..bundle import Bundle
    from ..job import Job
    from ..values.support import ValueSupport
    from .planning import Clues

# Code that names several frameworks is taken to use the first.
FRAMEWORKS: tuple[Framework, ...] = (tensorflow.TensorFlow(), pytorch.PyTorch(), jax.Jax())
HIGH_LEVEL_APIS: tuple[HighLevelApi, ...] = (keras.Keras(),)
# The APIs get to pickle a value first, as their objects are also those of a framework.
LIBRARIES: tuple[Library, ...] = (*HIGH_LEVEL_APIS, *FRAMEWORKS)
NONE: Framework = none.NoFramework(FRAMEWORKS)
# What a job can be set up for, by name.
CHOICES = {each.name: each for each in (*FRAMEWORKS, NONE)}

START_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # so that a vocabulary made from a `set` is the same on every worker
    **{name: value for each in LIBRARIES for name, value in each.variables.at_start.items()},
}
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    *(name for each in LIBRARIES for name in each.variables.threads),
)


def named(name: str) -> Framework:
    """Return the framework that has this name in `--framework` and in plans."""
    return CHOICES[name]


def of_kind(kind: str) -> Framework | None:
    """Return the framework that a kind of run, such as `tfjob`, asks for, if it asks for one."""
    if kind == NONE.kind:
        return None
    return next((each for each in CHOICES.values() if each.kind == kind), None)


def detect(clues: Clues, *evidence: set[str]) -> Framework:
    """Choose a job's framework from the first set of words that names a library."""
    for words in evidence:
        for api in HIGH_LEVEL_APIS:
            if api.is_named_in(words):
                return named(api.framework_for(clues) or NONE.name)
        for framework in FRAMEWORKS:
            if framework.is_named_in(words):
                return framework
    return NONE


def stack(framework: Framework, environment: Mapping[str, str]) -> list[Library]:
    """List a job's framework, followed by the libraries that these variables put on top of it."""
    on_top = (each for each in HIGH_LEVEL_APIS if each.is_loaded_with(framework, environment))
    return [framework, *on_top]


def installed_stack(framework: Framework) -> list[Library]:
    """List the framework, and those libraries on top of it that this process has."""
    _, *on_top = stack(framework, os.environ)
    return [framework, *filter(is_installed, on_top)]


def is_installed(library: Library) -> bool:
    """Tell whether this process could import the library. Plain Python is never installed."""
    return bool(library.packages.modules) and importlib.util.find_spec(library.module) is not None


def requirements(framework: Framework) -> list[str]:
    """List the versions that are known to work together in its jobs, if any are."""
    packages = [each.packages for each in stack(framework, {})]
    own = [requirement for each in packages for requirement in each.requirements]
    return own + [bound for each in packages for bound in each.dependency_bounds]


def of_modules(modules: list[str]) -> Framework:
    """Return the first framework whose usual stack has one of these top-level modules."""
    for framework in FRAMEWORKS:
        if any(set(modules) & set(each.packages.modules) for each in stack(framework, {})):
            return framework
    return NONE


def preload(framework: Framework) -> None:
    """Import its stack from the top, so that each library loads what it needs in its own order."""
    for each in reversed(installed_stack(framework)):
        each.preload()


def start_session(job: Job, bundle: Bundle) -> Session:
    """Ready the job's stack. Where an image lacks it, code that does not import it still runs."""
    framework = named(job.launch.config.framework)
    if not is_installed(framework):
        framework = NONE
    preload(framework)
    session = Session()
    for each in installed_stack(framework):
        session = each.start_session(job, bundle, session)
    return session


def value_support(receiver_env: Mapping[str, str] | None = None) -> list[ValueSupport]:
    """Return the support for each library that is loaded, as only those can have values."""
    loaded = (each for each in LIBRARIES if sys.modules.keys() & each.packages.modules)
    return [each.value_support(receiver_env or {}) for each in loaded]


def prepare_to_load(global_state: bytes) -> None:
    """Ready this process for the values of one that had this global state."""
    state = pickle.loads(global_state)
    for each in LIBRARIES:
        each.prepare_to_load(state)


@contextlib.contextmanager
def sparing_gpu() -> Iterator[None]:
    """Have a framework that starts meanwhile take only the GPU memory that its values need.

    Otherwise a kernel that gets a model back would leave none for the next job. The variables go
    again afterwards, as jobs would inherit them.
    """
    wanted = (pair for each in LIBRARIES for pair in each.variables.to_spare_gpu.items())
    added = {name: value for name, value in wanted if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
