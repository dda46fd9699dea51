"""What `fit` needs to know about the processes that take part in it."""

from __future__ import annotations

import contextlib
from typing import Any


class Workers:
    """Stands for one process that trains alone. What splits `fit` overrides these methods."""

    is_chief = True

    def check_can_fit(self, model: Any) -> None:
        """Raise an `Error` if this job cannot train the model."""

    def fitting(self, arguments: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
        """Return the context in which one `fit` runs. Entering it may change the arguments."""
        return contextlib.nullcontext()

    def callbacks_to_run(self, callbacks: list[Any]) -> list[Any]:
        """Return the callbacks that this process runs in place of the user's."""
        return callbacks

    def broadcast(self, data: bytes) -> bytes:
        """Return the chief's bytes."""
        return data
