"""The option table as click parameters, for the command line and the magics."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import click

from ..config.options import OPTIONS, WORDS
from ..records.home import Home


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
            shell_complete=functools.partial(_complete_word, WORDS.get(option.flag, [])),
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


def complete_run(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return _complete_word(sorted(Home().names()), context, parameter, typed)


def _complete_word(
    words: list[str], _: click.Context, __: click.Parameter, typed: str
) -> list[str]:
    return [word for word in words if word.startswith(typed)]
