"""Keeps track of the names that code has surely assigned, at each point of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


class Block:
    """Holds the names that one block assigns, in order, and those assigned before it began."""

    def __init__(self, before: BoundNames | None = None) -> None:
        self.before = before
        self.positions: dict[str, int] = {}

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            self.positions.setdefault(name, len(self.positions))

    def so_far(self) -> BoundNames:
        """Return the names that are bound now. Nothing is copied, however many there are."""
        return BoundNames(self, len(self.positions))


@dataclass(frozen=True)
class BoundNames:
    """The names that are bound once a block has assigned this many."""

    block: Block
    assigned: int

    def __contains__(self, name: object) -> bool:
        if self.block.positions.get(str(name), self.assigned) < self.assigned:
            return True
        return self.block.before is not None and name in self.block.before
