"""The commands about specs: `mltrain apply`, `doctor` and `serve`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..api.lookup import handles_of
from ..config.options import OPTIONS
from ..errors import Error
from ..monitor.live import LiveRun
from ..views import data
from . import parsing
from .context import attach_to_all, current_notebook

_CELL = "the cell"
_OF_THE_GPU_CHECK = [OPTIONS[name] for name in ("framework", "image", "gpu_resource")]


def _cell_text(file: str | None) -> str | None:
    """Return the spec under `%%mltrain`, or None if the command has no cell."""
    notebook = current_notebook()
    if notebook is None or notebook.cell is None:
        return None
    if file:
        raise click.UsageError("The cell is the spec, so there is no file to name.")
    # The first line stands for the magic's own, so that lines count as in the cell. The last keeps
    # a cell of one line from being taken for a path.
    return f"\n{notebook.cell}\n#"


@click.command(params=parsing.parameters(option for option in OPTIONS.values() if option.for_spec))
@click.option("--name", help="The job's name. The default is the spec's.")
@click.option("--force", is_flag=True, help="Apply it although the checks have found an error.")
@click.argument("file", type=click.Path(), required=False)
def apply(file: str | None, name: str | None, force: bool, **options: Any) -> None:
    """Run a TFJob, PyTorchJob, TrainJob, Experiment, Workflow, CronWorkflow or Submarine spec.

    FILE is YAML or JSON, or `-` for standard input. It goes to the cluster if one is set up.
    `--set` takes a flag or a variable of its command, `workers`, or the path of any field.
    """
    from ..submit.specs.applying import SpecSubmission

    text = _cell_text(file)
    if not (text or file):
        raise click.UsageError("Name the spec's file.")
    applying = SpecSubmission(
        text or Path(file or ""), parsing.given(options), title=name, label=_CELL
    )
    applying.settings.print_warnings()
    applying.refuse_errors(force=force)
    if applying.options.dry_run:
        applying.print_plan()
        return
    started = applying.start()
    notebook = current_notebook()
    if notebook and applying.options.as_:
        notebook.namespace[applying.options.as_] = handles_of(started)
    runs = []
    for run_or_schedule in started:
        if isinstance(run_or_schedule, LiveRun):
            runs.append(run_or_schedule)
        else:
            click.echo(run_or_schedule)
    attach_to_all(runs, detach=applying.options.detach)


@click.command(params=parsing.parameters([*parsing.PLACE_OPTIONS, *_OF_THE_GPU_CHECK]))
@click.option("--gpu", is_flag=True, help="Check the GPUs by training on one, and then on two.")
@click.option("--fix", is_flag=True, help="Print the corrected spec, and the findings beside it.")
@click.option("--log", metavar="FILE", help="A trial's log, to test Katib's collector on.")
@parsing.json_option
@click.argument("subject", metavar="[FILE|RUN]", type=click.Path(), required=False)
def doctor(subject: str | None, fix: bool, log: str | None, as_json: bool, **place: Any) -> int:
    """Check your installation and cluster or a spec, or say why a run waits or has failed.

    The exit status is 1 if there is an error. With `--fix`, it is 1 only if an error is left.
    """
    from ..api.doctor import doctor as examine

    text = _cell_text(subject)
    report = examine(text or subject, log=log, label=_CELL, **place)
    if as_json:
        correction = {"fixed": report.fixed} if fix else {}
        click.echo(data.dumps(report.as_json() | correction))
    else:
        click.echo(report, err=fix and not current_notebook())
    if not fix:
        return 0 if report.ok else 1
    if report.fixed is None and report.ok:
        raise Error("no-spec", "There is no spec to correct.", "Name a file, or a spec's run.")
    if report.fixed is not None and not as_json:
        click.echo(report.fixed, nl=False)
    for error in report.uncovered_errors:
        click.echo(f"The corrected spec still has an error. {error.with_evidence}", err=True)
    return 0 if report.is_fixed else 1


@click.command()
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=8080,
    help="The port. If it is taken, the next free one is used.",
)
def serve(port: int) -> None:
    """Serve the HTTP routes, including Submarine's, on localhost until interrupted.

    The token is JUPYTER_TOKEN, or else a new one, which is printed with the address.
    """
    from ..server import standalone

    if current_notebook():
        raise click.UsageError("The Jupyter server of this notebook already serves this API.")
    standalone.serve("runs", port, open_browser=False)
