"""Lets a resumed run keep new settings, such as a learning rate, that a checkpoint would undo."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

Settings = list[dict[str, Any]]  # of each group of parameters, and then of each scheduler

_RATE = "lr"


def read(optimizers: Sequence[Any], schedulers: Sequence[Any]) -> Settings:
    """Return the plain settings of optimizers and schedulers that have not stepped yet."""
    return [_plain(holder) for holder in _holders(optimizers, schedulers)]


def keep_changes(
    optimizers: Sequence[Any], schedulers: Sequence[Any], earlier: Settings, fresh: Settings
) -> None:
    """After a checkpoint has been loaded, put back the settings in which the two runs differ."""
    for holder, old, new in zip(_holders(optimizers, schedulers), earlier, fresh):
        changed = {name: value for name, value in new.items() if old.get(name) != value}
        changed.pop(_RATE, None)
        holder.update(changed)
        old_rate = old.get("initial_lr", old.get(_RATE))
        new_rate = new.get("initial_lr", new.get(_RATE))
        if old_rate and new_rate is not None and new_rate != old_rate:
            holder[_RATE] *= new_rate / old_rate  # a schedule may have lowered it since


def _holders(optimizers: Sequence[Any], schedulers: Sequence[Any]) -> list[dict[str, Any]]:
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return [*groups, *(scheduler.__dict__ for scheduler in schedulers)]


def _plain(holder: Mapping[str, Any]) -> dict[str, Any]:
    plain = {}
    for name, value in holder.items():
        try:
            json.dumps(value)
        except (TypeError, ValueError):
            continue
        plain[name] = copy.deepcopy(value)
    return plain
