"""The commands that list, show, follow, stop and delete runs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..api.run import Run
from ..config import names
from ..config.options import OPTIONS
from ..display import watching
from ..errors import Error
from ..monitor import listing, live, remote, step_metrics, step_stopping
from ..monitor.live import LiveRun, find
from ..records import tags
from ..records.home import Home
from ..records.logs import LogReader
from ..views import data, run_rows, table, text
from ..views.run_rows import RunRow
from ..views.run_table import RunTable
from . import output_path, parsing
from .context import attach_to, current_notebook

_DOCTYPE = b"<!doctype html>"


@click.command("list", params=parsing.parameters(parsing.PLACE_OPTIONS))
@click.argument("job", required=False)
@click.option(
    "--filter",
    "filters",
    metavar="WORDS",
    multiple=True,
    help="Only runs that match, as in `failed`, `auc>0.9 lr<0.01` or `created>2026-03-01`.",
)
@click.option(
    "--tag", "wanted_tags", metavar="WORD", multiple=True, help="Only runs with this tag."
)
@click.option(
    "--sort",
    metavar="COLUMN",
    help="The column to sort by, such as `size`, a parameter or a metric.",
)
@click.option("--reverse", is_flag=True, help="Reverse the order.")
@parsing.json_option
def list_runs(
    job: str | None,
    filters: tuple[str, ...],
    wanted_tags: tuple[str, ...],
    sort: str | None,
    reverse: bool,
    as_json: bool,
    **place: Any,
) -> None:
    """List the runs on this machine and on the cluster, or those of one job, newest first."""
    rows, problems = _rows(job, remote.Place(**place))
    for problem in problems:
        click.echo(f"Warning: {problem.message} {problem.hint}", err=True)
    runs = RunTable(rows)
    terms = [*filters, *(f"tags={word}" for word in OPTIONS["tag"].read(list(wanted_tags)))]
    if terms:
        runs.keep(" ".join(terms))
    runs.sort(sort, reverse=reverse)
    if as_json:
        click.echo(data.dumps_rows([row.as_json() for row in runs.rows]))
    elif runs.rows:
        click.echo("\n".join(text.aligned(runs.as_text())))
    elif rows:
        click.echo(runs.note or "No run matches the filter.")
    else:
        click.echo("No runs yet. Start one with `%%tfjob` in a notebook, or `mltrain run FILE.py`.")


def _rows(job: str | None, place: remote.Place) -> tuple[list[RunRow], list[Error]]:
    """Return the runs of one job or of all, and what kept any from being read."""
    home = Home()
    rows, problems = listing.rows(home, job)
    wanted = names.job_name(job) if job else None
    try:
        listed = remote.unknown_runs(home, place.directory())
    except Error as error:
        if place.on or place.namespace:
            raise
        return rows, [*problems, error]
    snapshots = [run.as_snapshot() for run in listed if wanted in (None, run.job)]
    return [*rows, *map(run_rows.of_remote, snapshots)], problems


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
@click.option(
    "--sort",
    metavar="COLUMN",
    help="The column to sort by, such as `trial` or a parameter. The best is first.",
)
@click.option("--reverse", is_flag=True, help="Reverse the order.")
@click.option(
    "--filter",
    "words",
    metavar="WORDS",
    help="Only trials that match, such as `failed` or `lr<0.01 adam`.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@parsing.json_option
def trials(
    run: str, sort: str | None, reverse: bool, words: str | None, as_csv: bool, as_json: bool
) -> None:
    """List the trials of a search."""
    state = find(run).trials()
    chosen, note = table.select(state, sort, words)
    if note:
        click.echo(note, err=True)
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
    """Print a run's logs. For a search, these are the logs of its best trial."""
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
@click.option("--partial", is_flag=True, help="Bring in what a failed or stopped run had.")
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
    steps = {name: step for name in runs if (step := step_stopping.find_without_run(home, name))}
    found = [LiveRun(home, remote.locate_own(home, name)) for name in runs if name not in steps]
    for name, (pipeline, key) in steps.items():
        step_stopping.stop(pipeline, key)
        click.echo(f"{name}: {pipeline.steps().nodes[key].status}")
    for run in found:
        run.stop()
        click.echo(f"{run.name}: {run.snapshot().status}")


@click.command()
@parsing.run_argument
@click.argument("words", metavar="[WORD]...", nargs=-1)
@click.option("--remove", is_flag=True, help="Remove these tags.")
def tag(run: str, words: tuple[str, ...], remove: bool) -> None:
    """Add tags to a run, and print its tags. `clean` spares tagged runs."""
    found = find(run)
    if remove and not words:
        raise click.UsageError("--remove needs the tags to take away.")
    if words:
        (tags.remove if remove else tags.add)(found.folder, words)
    click.echo(f"{found.name}: {', '.join(tags.of(found.folder, found.record)) or 'no tags'}")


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
@click.option(
    "-o", "--output", type=output_path.PATH, help="The file to write. The default is RUN.html."
)
def report(run: str, output: Path | None) -> None:
    """Write a run as one HTML file that works offline."""
    from ..display.report import render

    found = find(run)
    path = output or Path(f"{found.name}.html")
    with output_path.writing(path, "an HTML page", _is_page):
        path.write_text(render(found), encoding="utf-8", errors="replace")
    click.echo(path)


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        is_report = file.read(len(_DOCTYPE)) == _DOCTYPE
    return is_report or path.resolve().suffix.lower() in (".html", ".htm")


@click.command()
@parsing.run_argument
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=6006,
    help="The port. If it is taken, the next free one is used.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def tensorboard(run: str, port: int, no_browser: bool) -> None:
    """Open a run in TensorBoard, on localhost and behind a login, until interrupted."""
    from ..server import standalone
    from ..server.tensorboard import check_installed

    found = find(run)
    check_installed()
    if current_notebook():
        click.echo("In JupyterLab, TensorBoard opens from the link at the top of this view.")
        watching.show(found)
    else:
        standalone.serve(f"runs/{found.name}/tensorboard/", port, open_browser=not no_browser)


def _echo_details(run: LiveRun) -> None:
    snapshot = step_metrics.with_curves(run)
    listed = run_rows.of(run.home, run.folder, run.record, snapshot).as_json()
    click.echo(data.dumps(data.details(snapshot) | listed | {"folder": str(run.folder.path)}))
