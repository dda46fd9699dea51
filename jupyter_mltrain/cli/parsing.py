"""The option table as click parameters, for the command line and the magics."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import click

from ..spec.options import OPTIONS


def parameters(names: Iterable[str]) -> list[click.Parameter]:
    """Values stay as they were typed: the table's own parsers read them."""
    return [
        click.Option(
            [option.flag, option.name],
            is_flag=not option.metavar,
            multiple=option.repeats,
            metavar=option.metavar or None,
            default=None,
            help=option.help,
        )
        for option in (OPTIONS[name] for name in names)
    ]


def given(parsed: dict[str, Any]) -> dict[str, Any]:
    """Without those that were left out, so that settings can fill them."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in parsed.items()
        if value is not None and value is not False and value != ()
    }
