"""Completes the space of a search, once its code is captured: conditions and points to start at."""

from __future__ import annotations

import contextlib
import keyword
from collections.abc import Iterator, Mapping
from typing import Any

from ..capture import parameters, scope
from ..capture.bundling import Capture
from ..capture.sources import Code
from ..config import conditions
from ..config.parsers import Text
from ..errors import Error, did_you_mean
from ..runtime import fields
from ..runtime.conditions import names_in
from ..runtime.spaces import Choices, Dimension, Point, Space, value_of


def add_conditions(captured: Capture, code: Code, written: Mapping[str, str]) -> None:
    """Give the captured space its conditions. Where one is false, the code keeps its own value."""
    captured.space = conditions.attach(captured.space, written)
    for name in written:
        if _has_own_value(name, code):  # or else the first value of its space stands in
            del captured.program.overrides[name]


def _has_own_value(name: str, code: Code) -> bool:
    """Tell whether the code can run without being given a value of this parameter."""
    if name in code.program.in_argv:
        return False
    if name in code.program.arguments:
        return name in code.defaults
    if "." in name or code.declared is not None:
        return True
    usage = scope.analyse(code.tree)
    return name in code.values() or name in usage.assigns - usage.required.keys()


def targets(captured: Capture) -> dict[str, str]:
    """Return the code that assigns each varied field of the notebook's configs, if any does."""
    found = {name: _target(name, captured.values) for name in captured.space if "." in name}
    return {name: target for name, target in found.items() if target}


def _target(name: str, values: Mapping[str, Any]) -> str | None:
    target, *keys = name.split(".")
    config = values.get(target, fields.MISSING)
    for key in keys:
        if isinstance(config, dict):
            target += f"[{key!r}]"
        elif _takes_assignment(config) and key.isidentifier() and not keyword.iskeyword(key):
            target += f".{key}"
        else:
            return None
        config = fields.get(config, key)
    return target


def _takes_assignment(config: Any) -> bool:
    """Tell whether assigning an attribute works, and gives what a trial's copy has."""
    if config is fields.MISSING or isinstance(config, (tuple, Mapping)):
        return False
    is_frozen = getattr(getattr(config, "__dataclass_params__", None), "frozen", False)
    return not (is_frozen or hasattr(config, "__post_init__"))


def start_points(given: list[dict[str, Any]], space: Space) -> list[Point]:
    """Return the points of `--start`, without repeats. They may leave parameters out."""
    points: list[Point] = []
    for values in given:
        point = {name: _read_value(name, value, space) for name, value in values.items()}
        for name in point:
            _check_is_varied(name, point, space)
        if point not in points:
            points.append(point)
    return points


def _read_value(name: str, given: Any, space: Space) -> str:
    """Return the value of a parameter's space that was meant."""
    if name not in space:
        message = f"`--start` names `{name}`, which the search does not vary."
        hint = f"{did_you_mean(name, space)}It varies: {', '.join(space)}."
        raise Error("bad-option", message, hint)
    for text in _values_meant(name, given, space[name]):
        return text
    message = f"`--start` has a value of `{name}` that is not in its space, {space[name]!s:.200}."
    raise Error("bad-option", message, "Give a value within the space, or widen the `--param`.")


def _values_meant(name: str, given: Any, dimension: Dimension) -> Iterator[str]:
    """Yield the dimension's values that equal the given one. Typed text takes their types."""
    if isinstance(dimension, Choices):
        if not isinstance(given, Text) and repr(given) in dimension.choices:
            yield repr(given)
        for text in dimension.choices:
            with contextlib.suppress(Error):
                if _read_like(name, given, value_of(text)) == value_of(text):
                    yield text
        return
    number = _read_like(name, given, float(dimension.low))
    is_within = type(number) in (int, float) and dimension.low <= number <= dimension.high
    if is_within and value_of(dimension.nearest(number)) == number:
        yield dimension.nearest(number)


def _read_like(name: str, given: Any, example: Any) -> Any:
    return parameters.read_overrides({name: given}, {name: example}, [name])[name]


def _check_is_varied(name: str, point: Point, space: Space) -> None:
    """Refuse a value of a parameter whose condition the rest of the point does not meet."""
    condition = space[name].condition
    if condition and not (point.keys() >= set(names_in(condition)) and space.varies(name, point)):
        message = f"`--start` gives `{name}`, which is only varied if {condition}."
        hint = f"Give it with values that make this true, or leave `{name}` out."
        raise Error("bad-option", message, hint)
