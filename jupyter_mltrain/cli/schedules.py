"""The commands of `mltrain schedule`."""

from __future__ import annotations

import click

from ..records.home import Home
from ..submit import schedules
from ..views import data, text
from . import parsing

_NAME = click.argument("name")


@click.group()
def schedule() -> None:
    """List, pause, resume or delete schedules. `--schedule` makes one."""


@schedule.command("list")
@parsing.json_option
def list_schedules(as_json: bool) -> None:
    """List your schedules, and the runs that they have missed."""
    views = [each.view() for each in schedules.schedules()]
    if as_json:
        click.echo(data.dumps([vars(view) for view in views]))
    elif not views:
        click.echo('No schedules. Add `--schedule "0 2 * * *"` to a job or a pipeline.')
    else:
        rows: list[tuple[str, ...]] = [("NAME", "CRON", "ZONE", "BY", "NEXT", "")]
        for view in views:
            next_time = view.next or "paused"
            rows.append((view.name, view.cron, view.timezone, view.engine, next_time, view.note))
        click.echo("\n".join(text.aligned(rows)))


@schedule.command()
@_NAME
def pause(name: str) -> None:
    """Pause a schedule, so that it starts no runs."""
    found = schedules.find(Home(), name)
    found.pause()
    click.echo(found)


@schedule.command()
@_NAME
def resume(name: str) -> None:
    """Resume a paused schedule, from its next time on."""
    found = schedules.find(Home(), name)
    found.resume()
    click.echo(found)


@schedule.command()
@_NAME
@click.option("--forget", is_flag=True, help="Leave whatever it has on a cluster as it is.")
def delete(name: str, forget: bool) -> None:
    """Remove a schedule. Its runs stay."""
    found = schedules.find(Home(), name)
    found.delete(forget=forget)
    click.echo(f"Deleted the schedule {found.name}.")
