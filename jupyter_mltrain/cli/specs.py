"""`mltrain apply`, `doctor` and `serve`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..api.lookup import as_run
from ..config.options import SPEC_OPTIONS
from ..errors import Error
from ..monitor.live import LiveRun
from ..views import data
from . import parsing
from .context import attend_all, notebook

_CELL = "the cell"


def _cell_text(file: str | None) -> str | None:
    """With a line for the magic's own, so that lines count as in the cell."""
    inside = notebook()
    if inside is None or inside.cell is None:
        return None
    if file:
        raise click.UsageError("The cell is the spec, so there is no file to name.")
    return f"\n{inside.cell}\n#"


@click.command(params=parsing.parameters(SPEC_OPTIONS))
@click.option("--name", help="The job's name. The default is the spec's.")
@click.option("--force", is_flag=True, help="Apply it although the checks have found an error.")
@click.argument("file", type=click.Path(), required=False)
def apply(file: str | None, name: str | None, force: bool, **options: Any) -> None:
    """Run a TFJob, PyTorchJob, TrainJob, Experiment, Workflow, CronWorkflow or Submarine spec.

    FILE is YAML or JSON, or `-` for standard input. It goes to the cluster if one is set up.
    `--set` takes a flag or a variable of its command, `workers`, or the path of any field.
    """
    from ..submit.specs.applying import Applying

    if not ((text := _cell_text(file)) or file):
        raise click.UsageError("Name the spec's file.")
    applying = Applying(text or Path(file or ""), parsing.given(options), title=name, label=_CELL)
    applying.refuse_errors(force=force)
    if applying.options.dry_run:
        applying.print_plan()
        return
    made = applying.start()
    if (inside := notebook()) and applying.options.as_:
        handles = [as_run(each) if isinstance(each, LiveRun) else each for each in made]
        inside.namespace[applying.options.as_] = handles if handles[1:] else handles[0]
    runs = [each for each in made if isinstance(each, LiveRun)]
    for schedule in (each for each in made if each not in runs):
        click.echo(schedule)
    attend_all(runs, detach=applying.options.detach)


@click.command(params=parsing.parameters(["on", "namespace"]))
@click.option("--fix", is_flag=True, help="Print the corrected spec, and the findings beside it.")
@click.option("--log", metavar="FILE", help="A trial's log, to try an Experiment's collector on.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.argument("subject", metavar="[FILE|RUN]", type=click.Path(), required=False)
def doctor(subject: str | None, fix: bool, log: str | None, as_json: bool, **place: Any) -> int:
    """Check the set-up or a spec, or say why anyone's run waits or has failed.

    The exit status is 1 if there is an error. With `--fix`, if one is left in what it prints.
    """
    from ..api import doctor as examining

    text = _cell_text(subject)
    report = examining.doctor(text or subject, log=log, label=_CELL, **place)
    if as_json:
        click.echo(data.dumps(report.as_json() | ({"fixed": report.fixed} if fix else {})))
    else:
        click.echo(report, err=fix and not notebook())
    if not fix:
        return int(not report.ok)
    if report.fixed is None and report.ok:
        raise Error("no-spec", "There is no spec to correct.", "Name a file, or a spec's run.")
    if report.fixed is not None and not as_json:
        click.echo(report.fixed, nl=False)
    for error in report.uncovered_errors:
        click.echo(f"The corrected spec still has an error. {error.placed}", err=True)
    return int(not report.is_mended)


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=8080, help="Or the next free one.")
def serve(port: int) -> None:
    """Serve the routes, Submarine's among them, on loopback until interrupted.

    The token is JUPYTER_TOKEN, or else a new one, which is printed with the address.
    """
    from ..server import standalone

    if notebook():
        raise click.UsageError("The Jupyter server of this notebook has the routes already.")
    standalone.serve("runs", port, open_browser=False)
