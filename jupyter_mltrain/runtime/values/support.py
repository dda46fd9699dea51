"""What a framework provides so that its values and its global state can change process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

# The function that registers a class or a function on arrival, and the name to register it by.
Registration = tuple[Callable[[Any, str], None], str]


class Generator(NamedTuple):
    """Describes a framework's global generator of random numbers."""

    name: str
    state: Any  # plain data
    is_seeded: bool  # by the user
    shows_draws: bool = True  # every draw changes `state`


class Pickling(Protocol):
    """Describes the pickler as a reducer sees it."""

    for_comparison: bool  # the stream only shows whether values have changed, and is never loaded
    starts_framework: bool  # a reducer sets it if loading the stream runs an operation

    def postpone(self, fill: Any, target: Any, state: Any) -> None: ...


class Updating(Protocol):
    """Describes an update in place as a framework sees it."""

    writes: list[Callable[[], Any]]  # they run once everything has been compared
    last_writes: list[Callable[[], Any]]  # they run after those, and may rely on them
    variable_keys: dict[str, str]  # the key of a copied variable -> that of its original

    def adopt(self, copy: Any) -> Any: ...


class ValueSupport:
    """Moves one framework's values. A framework overrides the methods that it needs."""

    def reduce(self, dump: Pickling, value: Any) -> Any:
        """Return what `__reduce__` would, or `NotImplemented` for a value that is not its own."""
        return NotImplemented

    def registered(self) -> dict[Any, Registration]:
        """Return the classes and functions that the user has registered with the framework."""
        return {}

    def looked_up_by(self, words: set[str]) -> list[Any]:
        """List what code with these words may need without naming it."""
        return []

    def update_in_place(self, update: Updating, original: Any, copy: Any) -> Any:
        """Return the object to use for `copy`, or `NotImplemented` if it is not its own.

        `original` is the object that the copy was made from, or None.
        """
        return NotImplemented

    def lasting_state(self, value: Any) -> dict[str, Any] | None:
        """Return a value's state without what merely using it changes, or None if that is all."""
        return None

    def contents(self, value: Any) -> Any:
        """Return what a value is made of, alike in any kernel, or else `NotImplemented`."""
        return NotImplemented

    def capture_state(self) -> dict[str, Any]:
        """Return its global state as plain data. The keys are stored, so they cannot change."""
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Take on its part of the global state, which the sender may not have had."""

    def settings(self) -> dict[str, Any]:
        """Return, under its name, those of its global settings that bear on results."""
        return {}

    def generator(self) -> Generator | None:
        """Return its global generator of random numbers, if it has one with a state."""
        return None

    def branch_random_state(self, label: str) -> None:
        """Go on with random numbers that follow from the present state and the label."""
