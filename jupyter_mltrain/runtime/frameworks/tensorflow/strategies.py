"""What the code gets when it makes a strategy after this process has already joined the job."""

from __future__ import annotations

import contextlib
from typing import Any

import tensorflow as tf

from ....errors import Error
from .collectives import Group


class PassiveStrategy:
    """Lets code call `fit` under a strategy's scope, while the group does the distributing."""

    def __init__(self, group: Group) -> None:
        self.num_replicas_in_sync = group.size
        self.cluster_resolver = group.strategy.cluster_resolver

    def scope(self) -> Any:
        return contextlib.nullcontext(self)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return dataset

    def __reduce__(self) -> Any:
        return tf.distribute.get_strategy, ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(tf.distribute.Strategy, name):
            raise AttributeError(name)
        raise Error(
            "cannot-distribute",
            f"`strategy.{name}` needs TensorFlow's own strategy, but this job distributes `fit`.",
            "Add `--strategy none` to run your own loop.",
        )


def replace_constructor(kind: Any, strategy: Any) -> None:
    """Make `kind(...)` return `strategy`. The class itself changes, as it has several names."""
    kind.__new__ = staticmethod(lambda *args, **kwargs: strategy)
    kind.__init__ = lambda *args, **kwargs: None
