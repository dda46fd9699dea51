"""Gives `validate`, `test` and `predict` every row, if the code was written for one device.

Under DDP, `predict` would return only this worker's share, a module would collect only that share,
and some rows would count twice.
"""

from __future__ import annotations

import contextlib
import enum
import weakref
from importlib import import_module
from typing import Any

from ....patching import replaces


class Devices(enum.Enum):
    """What a trainer has asked for, if it has named neither a strategy nor several devices."""

    ANY = enum.auto()
    ONE = enum.auto()


ASKED: weakref.WeakKeyDictionary[Any, Devices] = weakref.WeakKeyDictionary()  # by connector


def install(package: Any) -> None:
    connectors = import_module(f"{package.__name__}.trainer.connectors.data_connector")
    joined: weakref.WeakSet[Any] = weakref.WeakSet()  # the trainers that have met the others
    has_joined = False
    waiting: dict[int, contextlib.ExitStack] = {}  # by the id of a trainer that is to go on alone

    @replaces(connectors._DataConnector, "prepare_data")
    def prepare_data(original: Any, connector: Any) -> None:
        """Leave the group only after this, as one worker prepares the data for the others."""
        nonlocal has_joined
        original(connector)
        trainer = connector.trainer
        if trainer.world_size > 1:
            joined.add(trainer)
            has_joined = True
        if stack := waiting.pop(id(trainer), None):
            _go_on_alone(package, trainer, stack)

    def evaluate(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        asked = ASKED.get(trainer._accelerator_connector)
        if asked is None:
            return original(trainer, *args, **kwargs)
        with contextlib.ExitStack() as stack:
            # As Lightning advises, the chief alone may test with a new trainer for one device.
            if asked is Devices.ONE and has_joined and trainer not in joined:
                _go_on_alone(package, trainer, stack)
            else:
                waiting[id(trainer)] = stack
                stack.callback(waiting.pop, id(trainer), None)
            return original(trainer, *args, **kwargs)

    for name in ("validate", "test", "predict"):
        replaces(package.Trainer, name)(evaluate)


def _go_on_alone(package: Any, trainer: Any, stack: contextlib.ExitStack) -> None:
    """Give a trainer the strategy for one device, until the stack is closed."""
    connector = trainer._accelerator_connector
    shared = trainer.strategy
    alone = package.strategies.SingleDeviceStrategy(
        shared.root_device, shared.accelerator, shared.checkpoint_io, shared.precision_plugin
    )

    def hand_over(old: Any, new: Any) -> None:
        connector.strategy = new
        if old.lightning_module is not None:
            new.connect(old.lightning_module)

    hand_over(shared, alone)
    stack.callback(hand_over, alone, shared)
    metric = import_module("torchmetrics").Metric  # it would add up the workers' equal counts
    stack.callback(setattr, metric, "sync", metric.sync)
    metric.sync = lambda *args, **kwargs: None
