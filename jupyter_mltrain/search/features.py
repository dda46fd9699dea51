"""Turns points and their costs into numbers that a model can be fitted to."""

from __future__ import annotations

from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution

from .study import Distributions


def to_unit_cube(space: Distributions, points: list[dict[str, Any]]) -> Any:
    """Return a row for each point, and in it a number from 0 to 1 for each parameter."""
    return np.array([[_to_unit(space[name], point[name]) for name in space] for point in points])


def from_unit_cube(space: Distributions, row: Any) -> dict[str, Any]:
    """Return the point that one such row stands for."""
    return {name: _from_unit(space[name], unit) for name, unit in zip(space, row, strict=True)}


def columns(space: Distributions, rows: Any) -> list[Any]:
    """Return a block of columns for each parameter. A list has no order, so it is one-hot."""
    blocks = []
    for distribution, column in zip(space.values(), rows.T, strict=True):
        if isinstance(distribution, CategoricalDistribution):
            count = len(distribution.choices)
            blocks.append(np.eye(count)[(column * count).astype(int)])
        else:
            blocks.append(column[:, None])
    return blocks


def log_scaled(costs: Any) -> Any:
    """Return costs on a log scale from the best, so that one outlier does not flatten the rest."""
    excess = np.array(costs) / 2 - min(costs) / 2  # halves cannot overflow
    return np.log(excess + (np.quantile(excess, 0.8) or 1))


def _to_unit(distribution: Any, value: Any) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return (distribution.choices.index(value) + 0.5) / len(distribution.choices)
    scale = np.log if distribution.log else np.asarray
    low, high, scaled = scale([distribution.low, distribution.high, value])
    return float((scaled - low) / (high - low or 1))


def _from_unit(distribution: Any, unit: float) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[int(unit * len(distribution.choices))]
    low, high = distribution.low, distribution.high
    value = low * (high / low) ** unit if distribution.log else low + (high - low) * unit
    if step := distribution.step:
        return min(low + round((value - low) / step) * step, high)
    return min(float(value), high)
