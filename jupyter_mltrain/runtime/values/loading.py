"""The state of the load in progress, for the functions that a pickle calls to rebuild things."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# A function, and the object that it fixes once all are loaded. It also gets the variables' keys.
Repair = tuple[Callable[[Any, dict[str, str]], None], Any]


@dataclass
class Loading:
    """Tells the rebuilding functions where they run, and collects what they leave for later."""

    namespace: dict[str, Any]  # becomes the globals of travelling functions
    in_job: bool = False
    cache_suffix: str = ""  # two processes cannot fill one `dataset.cache(file)`
    updates_classes: bool = False  # whether this process's classes and modules take a job's changes
    repairs: list[Repair] = field(default_factory=list)
    # Of the last group: what this process's modules hold in place of its objects, by their ids.
    module_objects: dict[int, Any] = field(default_factory=dict)
    variable_keys: dict[str, str] = field(default_factory=dict)  # the sender's -> ours


current: contextvars.ContextVar[Loading] = contextvars.ContextVar("loading")
