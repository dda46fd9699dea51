"""The `mltrain` group. Each of its commands parses, calls the API and shows the result."""

from __future__ import annotations

import click

from .. import __version__
from . import (
    diff,
    handover,
    housekeeping,
    resume,
    runs,
    schedules,
    specs,
    stacks,
    starting,
    tracking,
)


@click.group(
    commands=[
        starting.run_script,
        runs.list_runs,
        runs.show,
        diff.diff,
        runs.trials,
        runs.logs,
        stacks.stack,
        runs.wait,
        runs.attach,
        runs.stop,
        runs.delete,
        runs.tag,
        starting.clone,
        resume.resume,
        schedules.schedule,
        specs.apply,
        specs.doctor,
        specs.serve,
        handover.export,
        handover.import_run,
        handover.get,
        runs.report,
        runs.tensorboard,
        tracking.track,
        housekeeping.config,
        housekeeping.clean,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def mltrain() -> None:
    """Start, follow and manage training jobs, searches and pipelines.

    RUN is the name of a run, or of a job for its latest run.
    """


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
