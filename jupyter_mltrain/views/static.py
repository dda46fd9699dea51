"""Reads the scripts that the build puts in the package."""

from __future__ import annotations

from pathlib import Path

from ..errors import Error


def script(name: str) -> str:
    """Return the text of one script."""
    path = Path(__file__).parents[1] / "static" / f"{name}.js"
    try:
        return path.read_text(encoding="utf-8")
    except FileNotFoundError:
        hint = "Install the package with pip, or run `make` in a checkout."
        raise Error("missing-package", f"{name}.js has not been built.", hint) from None
