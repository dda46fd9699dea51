"""The command that shows where a run's replicas are in the code."""

from __future__ import annotations

import click

from ..monitor import stacks
from ..monitor.live import find
from ..views import data
from . import parsing


@click.command()
@parsing.run_argument
@click.option("-r", "--replica", help="Only this replica's stacks, such as worker-1.")
@parsing.json_option
def stack(run: str, replica: str | None, as_json: bool) -> None:
    """Print where in the code each replica is now. The run goes on undisturbed."""
    found = find(run)
    by_replica = stacks.of_run(found, replica)
    if as_json:
        click.echo(data.dumps(by_replica))
    elif not by_replica:
        click.echo(f"No {replica or 'replica'} of {found.name} is running just now.")
    else:
        click.echo("\n\n".join(f"── {name}\n{text}" for name, text in by_replica.items()))
