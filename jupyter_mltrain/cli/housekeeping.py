"""The commands about the settings and the home folder: `mltrain config` and `clean`."""

from __future__ import annotations

from pathlib import Path

import click

from ..backends import registry
from ..config import parsers, settings
from ..config.options import OPTIONS, Option
from ..monitor import cleaning
from ..records import disk
from ..records.home import Home
from ..runtime.masking import MASK, Masker
from ..tracking import destinations
from ..views import data, text, wording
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
    shown["notify"] = shown["notify"]._replace(value=[MASK for _ in found["notify"]])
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
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted and freed.")
def clean(older_than: str | None, everything: bool, dry_run: bool) -> None:
    """Free memory and disk space.

    This ends idle background processes and pods, and removes data that no run uses. Runs are
    deleted only when an option asks for that, and tagged ones never. It is safe while runs go on.
    """
    home = Home()
    ended_for = 0 if everything else None
    if older_than is not None:
        ended_for = _OLDER_THAN.read(older_than)
    choice = cleaning.choose(home, ended_for)
    if dry_run:
        for folder in choice.folders:
            click.echo(f"Would delete {folder.name}.")
        freed = disk.size_text(disk.freed_by_deleting(home, choice.folders))
        sentences = [
            f"It would delete {wording.counted(len(choice.folders), 'run')} and free {freed}."
        ]
    else:
        freed = disk.size_text(cleaning.clean(home, choice.folders))
        if home.path.is_dir():
            with home.cleaning():
                destinations.remove_unused(home)
        sentences = [f"Runs deleted: {len(choice.folders)}.", f"Space freed: {freed}."]
        sentences += [backend.clean(home) for backend in registry.all_backends()]
    if choice.spared:
        sentences.append(f"Tagged runs spared: {choice.spared}.")
    click.echo(" ".join(sentence for sentence in sentences if sentence))
    if ended_for is None:
        _echo_what_runs_hold(home)


def _echo_what_runs_hold(home: Home) -> None:
    """Say how much more could be freed, if any run could be deleted."""
    folders = cleaning.choose(home, 0).folders
    if folders:
        held = disk.size_text(disk.home_size(home))
        freed = disk.size_text(disk.freed_by_deleting(home, folders))
        click.echo(
            f"Runs hold {held}. `mltrain clean --all` would delete "
            f"{wording.counted(len(folders), 'run')} and free {freed}, and `--older-than 7d` "
            "deletes only the old ones."
        )
