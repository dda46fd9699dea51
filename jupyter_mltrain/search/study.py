"""Puts our spaces and points in Optuna's terms. Its studies always minimize a trial's cost.

They know nothing of conditions, so that every algorithm can serve: each trial of a study has a
value for every parameter, of which the search leaves out those that are not varied.
"""

from __future__ import annotations

import math
import random
import warnings
from typing import Any

import optuna
from optuna import distributions

from ..runtime.spaces import Choices, Dimension, Point, Space, value_of

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

Distributions = dict[str, distributions.BaseDistribution]


def distributions_of(space: Space) -> Distributions:
    """Return Optuna's distribution for each parameter."""
    return {name: _distribution(dimension) for name, dimension in space.items()}


def params_of(space: Space, point: Point) -> dict[str, Any]:
    """Return a point as Optuna's parameters."""
    return {name: _to_param(space[name], text) for name, text in point.items()}


def point_of(space: Space, params: dict[str, Any]) -> Point:
    """Return Optuna's parameters as a point."""
    return {name: _to_text(dimension, params[name]) for name, dimension in space.items()}


def filled(space: Space, point: Point, generator: random.Random) -> Point:
    """Return a point with a random value for each parameter that it lacks."""
    return {name: point.get(name) or _draw(each, generator) for name, each in space.items()}


def _draw(dimension: Dimension, generator: random.Random) -> str:
    if isinstance(dimension, Choices) or dimension.size:
        return dimension.at(generator.randrange(dimension.size or 1))
    if dimension.log:
        exponent = generator.uniform(math.log(dimension.low), math.log(dimension.high))
        return dimension.nearest(math.exp(exponent))
    return repr(generator.uniform(dimension.low, dimension.high))


def _distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if isinstance(dimension, Choices):
        return distributions.CategoricalDistribution(dimension.choices)
    if dimension.step:  # it is given as positions, as Optuna would round its values differently
        return distributions.IntDistribution(0, (dimension.size or 1) - 1)
    if dimension.is_whole:
        return distributions.IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
    return distributions.FloatDistribution(dimension.low, dimension.high, dimension.log)


def _to_param(dimension: Dimension, text: str) -> Any:
    if isinstance(dimension, Choices):
        return text
    return dimension.position(value_of(text)) if dimension.step else value_of(text)


def _to_text(dimension: Dimension, param: Any) -> str:
    if isinstance(dimension, Choices):
        return str(param)
    return dimension.at(param) if dimension.step else dimension.nearest(param)
