"""Moves JAX's precision between processes. Its arrays pickle themselves."""

from __future__ import annotations

from typing import Any

import jax

from ...values.support import ValueSupport


class JaxValues(ValueSupport):
    """Moves the choice of 64-bit numbers."""

    def capture_state(self) -> dict[str, Any]:
        return {"jax": bool(jax.config.jax_enable_x64)}

    def settings(self) -> dict[str, Any]:
        return self.capture_state()

    def restore_state(self, state: dict[str, Any]) -> None:
        if "jax" in state:
            jax.config.update("jax_enable_x64", state["jax"])
