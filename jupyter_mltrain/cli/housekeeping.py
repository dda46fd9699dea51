"""The commands about the settings and the home folder: `mltrain config` and `clean`."""

from __future__ import annotations

import time
from pathlib import Path

import click

from ..backends import registry
from ..config import parsers, settings
from ..config.options import OPTIONS, Option
from ..errors import Error
from ..monitor.live import LiveRun, open_all
from ..records.home import Home
from ..runtime.masking import Masker
from ..views import data, text
from . import parsing

_OLDER_THAN = Option("older_than", "", "", parsers.duration)


@click.command(params=parsing.parameters([OPTIONS["on"]]))
@parsing.json_option
def config(on: str | None, as_json: bool) -> None:
    """Show the settings that apply in this folder, and where each comes from."""
    found = settings.load(Path.cwd(), on)
    found.print_warnings()
    shown = {"home": settings.Setting(str(Home().path), "MLTRAIN_HOME, or the default")}
    shown |= {name: found.get(name) for name in settings.SETTINGS}
    mask = Masker.of(found["env"])
    masked_env = {name: mask.named(name, value) for name, value in found["env"].items()}
    shown["env"] = shown["env"]._replace(value=masked_env)
    if as_json:
        click.echo(data.dumps({name: setting._asdict() for name, setting in shown.items()}))
        return
    rows: list[tuple[str, ...]] = [("SETTING", "VALUE", "FROM")]
    for name, setting in shown.items():
        value = "-" if setting.value in (None, [], {}) else str(setting.value)
        rows.append((name, value, setting.source))
    click.echo("\n".join(text.aligned(rows)))
    if found.profiles:
        click.echo(f"\nProfiles: {', '.join(found.profiles)}")


@click.command()
@click.option("--older-than", metavar="TIME", help="Also delete runs that ended this long ago.")
@click.option("--all", "everything", is_flag=True, help="Also delete every run that has ended.")
def clean(older_than: str | None, everything: bool) -> None:
    """Free memory and disk: end warm servers and pods, and remove data that no run uses."""
    home = Home()
    deleted = 0
    if older_than:
        deleted = _delete_ended_runs(home, _OLDER_THAN.read(older_than))
    elif everything:
        deleted = _delete_ended_runs(home, 0)
    freed = home.remove_unused_blobs()
    sentences = [f"Runs deleted: {deleted}.", f"Unused data removed: {freed / 1e6:,.1f} MB."]
    sentences += [backend.clean(home) for backend in registry.all_backends()]
    click.echo(" ".join(sentence for sentence in sentences if sentence))


def _delete_ended_runs(home: Home, seconds: float) -> int:
    """Delete the runs that ended at least this long ago, and return their number."""
    deleted = 0
    readable, _ = open_all(home)
    for run in readable:
        if _has_ended_for(run, seconds):
            if run.started_here:
                run.discard()
            home.remove(run.folder)
            deleted += 1
    return deleted


def _has_ended_for(run: LiveRun, seconds: float) -> bool:
    try:
        finished = run.snapshot().finished
    except Error:  # a damaged run is left for `delete`
        return False
    return bool(finished and finished <= time.time() - seconds)
