"""The command that compares two runs."""

from __future__ import annotations

import click

from ..monitor import provenance
from ..monitor.live import find
from ..views import data
from . import parsing


@click.command()
@parsing.runs_argument
@parsing.json_option
def diff(runs: tuple[str, ...], as_json: bool) -> None:
    """Show what differs between two runs: code, commit, parameters, options, data and packages."""
    if len(runs) != 2:
        raise click.UsageError("Name two runs, as in `mltrain diff digits-k3x9q digits-7bw2m`.")
    found = provenance.differences(*map(find, runs))
    click.echo(data.dumps(vars(found)) if as_json else found.as_text())
