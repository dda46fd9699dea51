"""The registry of frameworks. The rest of the package finds each of them through here."""

from __future__ import annotations

import importlib.util
import sys
from typing import TYPE_CHECKING

from . import keras, none, pytorch, tensorflow
from .base import Framework as Framework
from .base import Session

if TYPE_CHECKING:
    from ..bundle import Bundle
    from ..job import Job
    from ..values.support import ValueSupport

# Code that names several frameworks is taken to use the first.
LIBRARIES: tuple[Framework, ...] = (
    tensorflow.TensorFlow(),
    keras.Keras(),
    pytorch.PyTorch(),
)
NONE: Framework = none.NoFramework(LIBRARIES)
# What a job can be set up for, by name.
CHOICES = {each.name: each for each in (*LIBRARIES, NONE) if not each.runs_on}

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


def detect(*evidence: set[str]) -> Framework:
    """Choose a job's framework from the first set of words that names one."""
    for words in evidence:
        for library in LIBRARIES:
            if library.is_named_in(words):
                return named(library.runs_on or library.name)
    return NONE


def stack(framework: Framework) -> list[Framework]:
    """List a job's framework, followed by those that run on top of it."""
    return [framework, *(each for each in LIBRARIES if each.runs_on == framework.name)]


def is_installed(framework: Framework) -> bool:
    """Tell whether this process could import the framework. Plain Python is never installed."""
    return not framework.is_plain_python and importlib.util.find_spec(framework.module) is not None


def requirements(framework: Framework) -> list[str]:
    """List the versions that are known to work together in its jobs, if any are."""
    packages = [each.packages for each in stack(framework)]
    own = [requirement for each in packages for requirement in each.requirements]
    return own + [bound for each in packages for bound in each.dependency_bounds]


def of_modules(modules: list[str]) -> Framework:
    """Return the first framework whose stack has one of these top-level modules."""
    for library in LIBRARIES:
        if set(modules) & set(library.packages.modules):
            return named(library.runs_on or library.name)
    return NONE


def preload(framework: Framework) -> None:
    """Import its stack from the top, so that each library loads what it needs in its own order."""
    for each in reversed(stack(framework)):
        each.preload()


def start_session(job: Job, bundle: Bundle) -> Session:
    """Ready the job's stack. Where an image lacks it, code that does not import it still runs."""
    framework = named(job.launch.config.framework)
    if not is_installed(framework):
        framework = NONE
    preload(framework)
    session = Session()
    for each in stack(framework):
        session = each.start_session(job, bundle, session)
    return session


def value_support() -> list[ValueSupport]:
    """Return the support for each framework that is loaded, as only those can have values."""
    loaded = (each for each in LIBRARIES if sys.modules.keys() & each.packages.modules)
    return [each.value_support() for each in loaded]
