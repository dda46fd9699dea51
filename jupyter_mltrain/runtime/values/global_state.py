"""Carries the process-wide state that code relies on: seeds, settings and layer names.

It goes out with a job and comes back with the outputs, so that seeding in one cell, or running a
cell twice, has the effect that it would have in one process.
"""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from . import library_settings, loggers, warning_filters
from .blobs import digest_of
from .support import Generator, ValueSupport

# The generators of random numbers that belong to no framework. These names are stored.
PYTHON = "random"
NUMPY = "numpy"


def capture(supports: Iterable[ValueSupport]) -> bytes:
    """Return this process's global state as a pickle."""
    state = {
        **_capture_generators(supports),
        "loggers": loggers.capture(),
        "settings": library_settings.capture(),
        "warnings": warning_filters.capture(),
    }
    return pickle.dumps(state, protocol=4)


def _capture_generators(supports: Iterable[ValueSupport]) -> dict[str, Any]:
    """Return the states of the generators, with the rest of the frameworks' state."""
    state: dict[str, Any] = {"random": random.getstate()}
    if "numpy" in sys.modules:
        kind, keys, *rest = sys.modules["numpy"].random.get_state()
        state["numpy"] = (kind, keys.tolist(), *rest)
    for support in supports:
        state.update(support.capture_state())
    return state


def restore_loggers(data: bytes, *, with_files: bool) -> None:
    """Set up the loggers as they were captured. Without `with_files`, files become stderr."""
    loggers.restore(pickle.loads(data)["loggers"], with_files=with_files)


def restore_warning_filters(data: bytes) -> None:
    """Take on the notebook's filters in a job. A job's own are mostly those of its imports."""
    warning_filters.restore(pickle.loads(data).get("warnings", []))


def restore(data: bytes, supports: Iterable[ValueSupport]) -> None:
    """Take on the captured state, apart from the loggers and the warning filters."""
    state = pickle.loads(data)
    random.setstate(state["random"])
    if "numpy" in sys.modules:
        numpy_random = sys.modules["numpy"].random
        if "numpy" in state:
            numpy_random.set_state(state["numpy"])
        else:  # a fork would otherwise repeat the warm server's numbers in every run
            numpy_random.seed(list(state["random"][1]))
    if "settings" in state:
        library_settings.restore(state["settings"])
    for support in supports:
        support.restore_state(state)


@contextlib.contextmanager
def kept(supports: Callable[[], Iterable[ValueSupport]]) -> Iterator[None]:
    """Enter a context that uses up no random numbers."""
    state = _capture_generators(supports())
    try:
        yield
    finally:
        random.setstate(state["random"])
        if "numpy" in state:
            sys.modules["numpy"].random.set_state(state["numpy"])
        for support in supports():
            if _generator_name(support) in state:
                support.restore_state(state)


def branch(
    label: str, supports: Iterable[ValueSupport], run: str = "", seeded: Container[str] = ()
) -> None:
    """Go on with numbers that follow from the present state and the label, and differ by label.

    `{run}` in the label stands for `run`, except to the generators that are `seeded`.
    """

    def label_for(name: str | None) -> str:
        return label.format(run="" if name in seeded else run)

    random.seed(f"{random.random()} {label_for(PYTHON)}")
    numpy = sys.modules.get("numpy")
    if numpy:
        generator = random.Random(f"{numpy.random.random()} {label_for(NUMPY)}")
        numpy.random.seed(generator.getrandbits(32))
    for support in supports:
        support.branch_random_state(label_for(_generator_name(support)))


def move_on(supports: Iterable[ValueSupport], seeded: Container[str]) -> None:
    """Give each generator that is not `seeded` another state."""
    if PYTHON not in seeded:
        random.random()
    if NUMPY not in seeded and "numpy" in sys.modules:
        sys.modules["numpy"].random.random()
    for support in supports:
        if _generator_name(support) not in seeded:
            support.branch_random_state("")


def generators(supports: Iterable[ValueSupport]) -> list[Generator]:
    """Return the frameworks' generators."""
    return list(filter(None, (support.generator() for support in supports)))


def random_states(supports: Iterable[ValueSupport]) -> dict[str, str]:
    """Return a digest of the state of each generator, by its name."""
    states = _capture_generators(()) | {each.name: each.state for each in generators(supports)}
    return _digests(states)


def may_have_drawn(earlier: dict[str, str], supports: list[ValueSupport]) -> bool:
    """Tell whether numbers may have been drawn since `random_states` returned `earlier`."""
    now = random_states(supports)
    has_moved = any(now.get(name) != state for name, state in earlier.items())
    return has_moved or not all(each.shows_draws for each in generators(supports))


def settings(supports: Iterable[ValueSupport]) -> dict[str, str]:
    """Return a digest of the settings of each library that is loaded, by its name."""
    return _digests(library_settings.capture()["set_up"]) | framework_settings(supports)


def framework_settings(supports: Iterable[ValueSupport]) -> dict[str, str]:
    return _digests({name: value for each in supports for name, value in each.settings().items()})


def default_settings() -> dict[str, str]:
    """In a job, return `settings` as it was before the libraries got the notebook's."""
    defaults = _digests(library_settings.defaults)
    defaults.pop("sys", None)  # completing a name in the notebook raises its recursion limit
    return defaults


def _generator_name(support: ValueSupport) -> str | None:
    generator = support.generator()
    return generator.name if generator else None


def _digests(values: dict[str, Any]) -> dict[str, str]:
    return {name: digest_of(repr(value).encode())[:24] for name, value in values.items()}
