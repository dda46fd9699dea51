"""Says which part of a tensor each worker has."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

Edges = tuple[int, ...]  # rank r has the rows from edges[r] up to edges[r + 1]

# An axis of length 1 has no definite stride, and the order of random draws depends on strides.
FEWEST_ROWS = 2


class Layout(NamedTuple):
    """The axis along which a tensor is split, and where."""

    axis: int
    edges: Edges

    def count(self, rank: int) -> int:
        return self.edges[rank + 1] - self.edges[rank]

    def rows_of(self, whole: Any, rank: int) -> Any:
        """Return a view of one worker's rows."""
        return whole.narrow(self.axis, self.edges[rank], self.count(rank))

    def whole_shape(self, own: Any) -> list[int]:
        shape = list(own.shape)
        shape[self.axis] = self.edges[-1]
        return shape

    def empty_whole(self, own: Any) -> Any:
        """Return a tensor for all the rows, with its axes in memory in the order of `own`."""
        order = sorted(range(own.ndim), key=own.stride, reverse=True)
        shape = self.whole_shape(own)
        return torch.empty_permuted(shape, order, dtype=own.dtype, device=own.device)


def even_edges(rows: int, workers: int) -> Edges | None:
    """Share out some rows, unless they are too few."""
    if rows < FEWEST_ROWS * workers:
        return None
    return tuple(rows * rank // workers for rank in range(workers + 1))
