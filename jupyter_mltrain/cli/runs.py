"""The commands that list, show, follow, stop and delete runs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..api.run import Run
from ..config import names
from ..display import watching
from ..errors import Error
from ..monitor import live, remote
from ..monitor.live import LiveRun, find, open_all
from ..records.home import Home
from ..records.logs import LogReader
from ..records.snapshot import Snapshot
from ..views import data, table, text
from . import parsing
from .context import attach_to, current_notebook


@click.command("list", params=parsing.parameters(parsing.PLACE_OPTIONS))
@click.argument("job", required=False)
@parsing.json_option
def list_runs(job: str | None, as_json: bool, **place: Any) -> None:
    """List the runs, or those of one job, newest first: this home folder's and the cluster's."""
    snapshots, problems = _snapshots(job, remote.Place(**place))
    for problem in problems:
        click.echo(f"Warning: {problem.message} {problem.hint}", err=True)
    if as_json:
        click.echo(data.dumps([data.summary(snapshot) for snapshot in snapshots]))
    elif not snapshots:
        click.echo("No runs yet. Start one with `%%tfjob` in a notebook, or `mltrain run FILE.py`.")
    else:
        rows = [text.LIST_HEADING, *map(text.list_row, snapshots)]
        click.echo("\n".join(text.aligned(rows)))


def _snapshots(job: str | None, place: remote.Place) -> tuple[list[Snapshot], list[Error]]:
    """Return the runs of one job or of all, newest first, and what kept any from being read."""
    home = Home()
    wanted = names.job_name(job) if job else job
    runs, problems = open_all(home)
    snapshots = []
    for run in runs:
        if wanted in (None, run.record.job):
            try:
                snapshots.append(run.snapshot())
            except Error as error:
                problems.append(error)
    try:
        listed = remote.unknown_runs(home, place.directory())
        snapshots += [run.as_snapshot() for run in listed if wanted in (None, run.job)]
    except Error as error:
        if place.on or place.namespace:
            raise
        problems.append(error)
    snapshots.sort(key=lambda snapshot: snapshot.created, reverse=True)
    return snapshots, problems


@click.command()
@parsing.run_argument
@parsing.json_option
def show(run: str, as_json: bool) -> None:
    """Show a run as it is now."""
    if as_json:
        _echo_details(find(run))
    else:
        watching.show(find(run))


@click.command()
@parsing.run_argument
@click.option("--sort", metavar="COLUMN", help="Such as `trial` or a parameter. The best is first.")
@click.option("--reverse", is_flag=True, help="Turn the order round.")
@click.option("--filter", "words", metavar="WORDS", help="Such as `failed` or `lr<0.01 adam`.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@parsing.json_option
def trials(
    run: str, sort: str | None, reverse: bool, words: str | None, as_csv: bool, as_json: bool
) -> None:
    """List the trials of a search."""
    state = find(run).trials()
    chosen = table.select(state, sort, words)
    if reverse:
        chosen = chosen[::-1]
    if as_json:
        click.echo(data.dumps([data.trial(state, trial) for trial in chosen]))
    elif as_csv:
        click.echo(table.as_csv(state, chosen), nl=False)
    else:
        click.echo("\n".join(text.aligned(table.as_text(state, chosen))))


@click.command()
@parsing.run_argument
@click.option("-r", "--replica", help="Only this replica's log, such as worker-1, or this step's.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run is over.")
@parsing.json_option
def logs(run: str, replica: str | None, follow: bool, as_json: bool) -> None:
    """Print what the replicas printed. For a search, those of its best trial."""
    found = find(run).representative_run()
    if as_json:
        if follow:
            raise click.UsageError("--json cannot be used with --follow.")
        files = found.log_files(replica)
        texts = {name: LogReader(path).read_new(to_the_end=True) for name, path in files.items()}
        click.echo(data.dumps(texts))
    elif follow:
        reader = found.log_reader(replica)
        for snapshot in found.follow():
            click.echo(reader.read_new(to_the_end=snapshot.status.is_final), nl=False)
    else:
        click.echo(Run(found).logs(replica), nl=False)


@click.command()
@parsing.run_argument
@click.option("--timeout", metavar="TIME", help="Give up after this long. The run goes on.")
@parsing.json_option
def wait(run: str, timeout: str | None, as_json: bool) -> None:
    """Wait for a run. The exit status is 1 unless it succeeds."""
    found = find(run)
    try:
        with watching.stopped_if_nobody_is_there(found):
            found.wait(timeout)
    finally:
        if as_json:
            _echo_details(found)
    if not as_json:
        click.echo(f"{found.name} succeeded.")


@click.command(params=parsing.parameters(parsing.PLACE_OPTIONS))
@parsing.run_argument
@click.option("--trust", is_flag=True, help="Load its outputs although it was started elsewhere.")
@click.option("--partial", is_flag=True, help="Bring in the variables that a failed run had.")
def attach(run: str, trust: bool, partial: bool, **place: Any) -> None:
    """Watch a run until it ends. In a notebook, its outputs are then brought in."""
    found = find(run, trust=trust, place=remote.Place(**place))
    if notebook := current_notebook():
        notebook.attach_later(found, partial)
    elif partial:
        hint = f'Use `%mltrain attach` in a notebook, or `mlt.get("{found.name}").partial_outputs`.'
        raise Error("bad-option", "`--partial` brings variables into a notebook.", hint)
    else:
        attach_to(found)


@click.command()
@parsing.runs_argument
def stop(runs: tuple[str, ...]) -> None:
    """End runs and all their processes. Logs and metrics stay."""
    home = Home()
    found = [LiveRun(home, remote.locate_own(home, name)) for name in runs]
    for run in found:
        run.stop()
        click.echo(f"{run.name}: {run.snapshot().status}")


@click.command()
@parsing.runs_argument
@click.option("--forget", is_flag=True, help="Leave whatever a run has on a cluster as it is.")
def delete(runs: tuple[str, ...], forget: bool) -> None:
    """Stop runs and remove them, with their logs and outputs, here and on the cluster."""
    home = Home()
    folders = [remote.locate_own(home, name) for name in runs]
    for folder in folders:
        live.delete(home, folder, only_here=forget)
        click.echo(f"Deleted {folder.name}.")


@click.command()
@parsing.run_argument
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The default is RUN.html.")
def report(run: str, output: Path | None) -> None:
    """Write a run as one HTML file that works offline."""
    from ..display.report import render

    found = find(run)
    page = render(found)
    path = output or Path(f"{found.name}.html")
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror}."
        raise Error("bad-option", message, "Give `-o` a file in a folder that exists.") from None
    click.echo(path)


@click.command()
@parsing.run_argument
@click.option("--port", type=click.IntRange(1, 65535), default=6006, help="Or the next free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def tensorboard(run: str, port: int, no_browser: bool) -> None:
    """Serve a run's TensorBoard on loopback, behind a Jupyter login, until interrupted."""
    from ..server import standalone
    from ..server.tensorboard import folders_of

    found = find(run).representative_run()
    folders_of(found)  # raises if the run has none
    if current_notebook():
        click.echo("In JupyterLab, TensorBoard opens from the Artifacts tab of this view.")
        watching.show(found)
    else:
        standalone.serve(f"runs/{found.name}/tensorboard/", port, open_browser=not no_browser)


def _echo_details(run: LiveRun) -> None:
    details = {**data.details(run.snapshot()), "folder": str(run.folder.path)}
    click.echo(data.dumps(details))
