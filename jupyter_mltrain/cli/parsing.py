"""The option table as click parameters, and the other parameters that commands share."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import click

from ..config.options import OPTIONS, Option
from ..records.home import Home

PLACE_OPTIONS = (OPTIONS["on"], OPTIONS["namespace"])  # where to look for a run


def parameters(options: Iterable[Option]) -> list[click.Parameter]:
    """Return options as click's. Values stay as they were typed, for the table's own parsers."""
    return [
        click.Option(
            [option.flag, option.name],
            is_flag=not option.metavar,
            multiple=option.repeats or option.refuses_repeats,
            metavar=option.metavar or None,
            default=None,
            help=option.help,
            shell_complete=functools.partial(_complete_word, option.completions),
        )
        for option in options
    ]


def given(parsed: dict[str, Any]) -> dict[str, Any]:
    """Return the options that were typed, so that settings can fill in the others."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in parsed.items()
        if value is not None and value is not False and value != ()
    }


def _complete_run(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return _complete_word(sorted(Home().names()), context, parameter, typed)


def _complete_word(
    words: list[str], context: click.Context, parameter: click.Parameter, typed: str
) -> list[str]:
    return [word for word in words if word.startswith(typed)]


run_argument = click.argument("run", shell_complete=_complete_run)
runs_argument = click.argument(
    "runs", metavar="RUN...", nargs=-1, required=True, shell_complete=_complete_run
)
trust_option = click.option(
    "--trust", is_flag=True, help="Let its code run here, although it was started elsewhere."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
