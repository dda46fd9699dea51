"""The commands. Each parses, calls the API and shows the result."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

import click

from .. import __version__
from ..api.run import Run
from ..backends import registry
from ..config import names, parsers, settings
from ..config.cron import Cron
from ..config.options import (
    OPTIONS,
    PIPELINE_OPTIONS,
    SEARCH_OPTIONS,
    STEP_OPTIONS,
    Option,
    read_options,
)
from ..config.search import EXPERIMENT
from ..display import watching
from ..errors import Error
from ..monitor import live, remote
from ..monitor.live import LiveRun, find, open_all
from ..records.home import Home
from ..records.logs import LogReader
from ..runtime import frameworks
from ..runtime.masking import Masker
from ..submit.cloning import Clone
from ..views import data, table, text
from . import parsing, specs
from .context import attend, notebook
from .schedules import schedule

_PLACE = ["on", "namespace"]
_RUN = click.argument("run", shell_complete=parsing.complete_run)
_RUNS = click.argument(
    "runs", metavar="RUN...", nargs=-1, required=True, shell_complete=parsing.complete_run
)
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def mltrain() -> None:
    """Distributed training with no YAML.

    RUN is the name of a run, or of a job for its latest run.
    """


_OF_RUN = [n for n in OPTIONS if n not in ("as_", *STEP_OPTIONS, *PIPELINE_OPTIONS)]


@mltrain.command("run", params=parsing.parameters(_OF_RUN))
@click.option("--name", help="The job's name. The default is the file's.")
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("arguments", nargs=-1)
def run_script(file: Path, arguments: tuple[str, ...], name: str | None, **options: Any) -> None:
    """Run a script or a notebook as a job, or with `--param` as a search. ARGUMENTS follow `--`."""
    from ..submit.submission import Submission, from_file

    code, given = from_file(file, list(arguments)), parsing.given(options)
    kind = EXPERIMENT if given.keys() & SEARCH_OPTIONS else frameworks.NONE.kind
    submission = Submission(kind, code, name, given)
    if submission.options.dry_run:
        click.echo(submission.as_yaml(), nl=False)
    elif submission.cron:
        click.echo(submission.schedule())
    else:
        attend(submission.start(), detach=submission.options.detach)


@mltrain.command("list", params=parsing.parameters(_PLACE))
@click.argument("job", required=False)
@_JSON
def list_runs(job: str | None, as_json: bool, **place: Any) -> None:
    """List the runs, or those of one job, newest first: this home folder's and the cluster's."""
    home, wanted = Home(), job and names.job_name(job)
    runs, problems = open_all(home)
    snapshots = []
    for run in (run for run in runs if wanted in (None, run.record.job)):
        try:
            snapshots.append(run.snapshot())
        except Error as error:
            problems.append(error)
    try:
        listed = remote.unknown_runs(home, remote.Place(**place).directory())
        snapshots += [run.as_snapshot() for run in listed if wanted in (None, run.job)]
    except Error as error:
        if any(place.values()):
            raise
        problems.append(error)
    snapshots.sort(key=lambda snapshot: snapshot.created, reverse=True)
    for problem in problems:
        click.echo(f"Warning: {problem.message} {problem.hint}", err=True)
    if as_json:
        click.echo(data.dumps([data.summary(snapshot) for snapshot in snapshots]))
    elif not snapshots:
        click.echo("No runs yet. Start one with `%%tfjob` in a notebook, or `mltrain run FILE.py`.")
    else:
        _echo_table([text.LIST_HEADING, *map(text.list_row, snapshots)])


@mltrain.command()
@_RUN
@_JSON
def show(run: str, as_json: bool) -> None:
    """Show a run as it is now."""
    if as_json:
        _echo_details(find(run))
    else:
        watching.show(find(run))


@mltrain.command()
@_RUN
@click.option("--sort", metavar="COLUMN", help="Such as `trial` or a parameter. The best is first.")
@click.option("--reverse", is_flag=True, help="Turn the order round.")
@click.option("--filter", "words", metavar="WORDS", help="Such as `failed` or `lr<0.01 adam`.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@_JSON
def trials(
    run: str, sort: str | None, reverse: bool, words: str | None, as_csv: bool, as_json: bool
) -> None:
    """List the trials of a search."""
    state = find(run).trials()
    chosen = table.select(state, sort, words)[:: -1 if reverse else 1]
    if as_json:
        click.echo(data.dumps([data.trial(state, trial) for trial in chosen]))
    elif as_csv:
        click.echo(table.as_csv(state, chosen), nl=False)
    else:
        click.echo("\n".join(text.aligned(table.as_text(state, chosen))))


@mltrain.command()
@_RUN
@click.option("-r", "--replica", help="Only this replica's log, such as worker-1, or this step's.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run is over.")
@_JSON
def logs(run: str, replica: str | None, follow: bool, as_json: bool) -> None:
    """Print what the replicas printed. For a search, those of its best trial."""
    found = find(run).telling_run()
    if as_json:
        if follow:
            raise click.UsageError("--json cannot be used with --follow.")
        files = found.log_files(replica).items()
        click.echo(data.dumps({n: LogReader(path).read_new(to_the_end=True) for n, path in files}))
    elif follow:
        reader = found.log_reader(replica)
        for snapshot in found.follow():
            click.echo(reader.read_new(to_the_end=snapshot.status.is_final), nl=False)
    else:
        click.echo(Run(found).logs(replica), nl=False)


@mltrain.command()
@_RUN
@click.option("--timeout", metavar="TIME", help="Give up after this long. The run goes on.")
@_JSON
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


@mltrain.command(params=parsing.parameters(_PLACE))
@_RUN
@click.option("--trust", is_flag=True, help="Load its outputs although it was started elsewhere.")
def attach(run: str, trust: bool, **place: Any) -> None:
    """Watch a run until it ends. In a notebook, its outputs are then brought in."""
    attend(find(run, trust=trust, place=remote.Place(**place)))


@mltrain.command()
@_RUNS
def stop(runs: tuple[str, ...]) -> None:
    """End runs and all their processes. Logs and metrics stay."""
    home = Home()
    for run in [LiveRun(home, remote.locate_to_end(home, name)) for name in runs]:
        run.stop()
        click.echo(f"{run.name}: {run.snapshot().status}")


@mltrain.command()
@_RUNS
@click.option("--forget", is_flag=True, help="Leave whatever a run has on a cluster as it is.")
def delete(runs: tuple[str, ...], forget: bool) -> None:
    """Stop runs and remove them, with their logs and outputs, here and on the cluster."""
    home = Home()
    for folder in [remote.locate_to_end(home, name) for name in runs]:
        live.delete(home, folder, only_here=forget)
        click.echo(f"Deleted {folder.name}.")


@mltrain.command(
    params=parsing.parameters(["set", "description", "schedule", "timezone", "detach"])
)
@_RUN
@click.option("--name", help="The job's name. The default is the original's.")
def clone(run: str, name: str | None, **options: Any) -> None:
    """Start a run again, with the same code and data, now or on a schedule."""
    original, given = find(run), parsing.given(options)
    read = parsers.paths if original.record.plan.applied else parsers.assignments
    changes = Option("set", "", "", read).read(given.pop("set", {}))
    given = read_options(given)
    again = Clone(original, changes, name, given.get("description"))
    if "schedule" in given:
        click.echo(again.schedule(Cron.read(given["schedule"], given.get("timezone"))))
    else:
        attend(again.start(), detach="detach" in given)


for command in (schedule, specs.apply, specs.doctor, specs.serve):
    mltrain.add_command(command)


@mltrain.command()
@_RUN
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The default is RUN.html.")
def report(run: str, output: Path | None) -> None:
    """Write a run as one HTML file that works offline."""
    from ..display.report import render

    found = find(run)
    page, path = render(found), output or Path(f"{found.name}.html")
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror}."
        raise Error("bad-option", message, "Give `-o` a file in a folder that exists.") from None
    click.echo(path)


@mltrain.command()
@_RUN
@click.option("--port", type=click.IntRange(1, 65535), default=6006, help="Or the next free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def tensorboard(run: str, port: int, no_browser: bool) -> None:
    """Serve a run's TensorBoard on loopback, behind a Jupyter login, until interrupted."""
    from ..server import standalone
    from ..server.tensorboard import folders_of

    found = find(run).telling_run()
    folders_of(found)
    if notebook():
        click.echo("In JupyterLab, TensorBoard opens from the Artifacts tab of this view.")
        watching.show(found)
    else:
        standalone.serve(f"runs/{found.name}/tensorboard/", port, open_browser=not no_browser)


@mltrain.command(params=parsing.parameters(["on"]))
@_JSON
def config(on: str | None, as_json: bool) -> None:
    """Show the settings that apply in this folder, and where each comes from."""
    found = settings.load(Path.cwd(), on)
    for warning in found.warnings:
        click.echo(f"Warning: {warning}", err=True)
    shown = {"home": settings.Setting(str(Home().path), "MLTRAIN_HOME, or the default")}
    shown |= {name: found.get(name) for name in settings.SETTINGS}
    env = {name: Masker.of(found["env"]).named(name, v) for name, v in found["env"].items()}
    shown["env"] = shown["env"]._replace(value=env)
    if as_json:
        click.echo(data.dumps({name: setting._asdict() for name, setting in shown.items()}))
    else:
        rows = [(n, "-" if v in (None, [], {}) else str(v), at) for n, (v, at) in shown.items()]
        _echo_table([("SETTING", "VALUE", "FROM"), *rows])
        if found.profiles:
            click.echo(f"\nProfiles: {', '.join(found.profiles)}")


@mltrain.command()
@click.option("--older-than", metavar="TIME", help="Also delete runs that ended this long ago.")
@click.option("--all", "everything", is_flag=True, help="Also delete every run that has ended.")
def clean(older_than: str | None, everything: bool) -> None:
    """Free memory and disk: end warm servers and pods, and remove data that no run uses."""
    home, deleted = Home(), 0
    if older_than or everything:
        age = Option("older_than", "", "", parsers.duration).read(older_than) if older_than else 0
        for run in open_all(home)[0]:
            finished = None
            with contextlib.suppress(Error):  # a damaged run is left for `delete`
                finished = run.snapshot().finished
            if finished and finished <= time.time() - age:
                if run.started_here:
                    run.discard()
                home.remove(run.folder)
                deleted += 1
    freed = home.remove_unused_blobs()
    sentences = [f"Runs deleted: {deleted}.", f"Unused data removed: {freed / 1e6:,.1f} MB."]
    sentences += [backend.clean(home) for backend in registry.all_backends()]
    click.echo(" ".join(filter(None, sentences)))


@mltrain.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, options and runs.

    In ~/.bashrc: eval "$(mltrain completion bash)"
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(mltrain, {}, "mltrain", "_MLTRAIN_COMPLETE").source())


def _echo_details(run: LiveRun) -> None:
    click.echo(data.dumps({**data.details(run.snapshot()), "folder": str(run.folder.path)}))


def _echo_table(rows: list[tuple[str, ...]]) -> None:
    click.echo("\n".join(text.aligned(rows)))
