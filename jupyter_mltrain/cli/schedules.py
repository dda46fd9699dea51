"""`mltrain schedule`."""

from __future__ import annotations

import click

from ..records.home import Home
from ..submit import schedules
from ..views import data, text

_NAME = click.argument("name")


@click.group()
def schedule() -> None:
    """List, pause, resume or delete schedules. `--schedule` makes one."""


@schedule.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_schedules(as_json: bool) -> None:
    """List this home folder's schedules, and the runs that they have missed."""
    views = [each.view() for each in schedules.schedules()]
    if as_json:
        click.echo(data.dumps(list(map(vars, views))))
    elif not views:
        click.echo('No schedules. Add `--schedule "0 2 * * *"` to a job or a pipeline.')
    else:
        rows = [(v.name, v.cron, v.timezone, v.engine, v.next or "paused", v.note) for v in views]
        click.echo("\n".join(text.aligned([("NAME", "CRON", "ZONE", "BY", "NEXT", ""), *rows])))


@schedule.command()
@_NAME
def pause(name: str) -> None:
    """Start no more runs until it is resumed."""
    (found := schedules.find(Home(), name)).pause()
    click.echo(found)


@schedule.command()
@_NAME
def resume(name: str) -> None:
    """Go on from its next time."""
    (found := schedules.find(Home(), name)).resume()
    click.echo(found)


@schedule.command()
@_NAME
@click.option("--forget", is_flag=True, help="Leave whatever it has on a cluster as it is.")
def delete(name: str, forget: bool) -> None:
    """Remove a schedule. Its runs stay."""
    (found := schedules.find(Home(), name)).delete(forget=forget)
    click.echo(f"Deleted the schedule {found.name}.")
