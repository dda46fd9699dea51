"""The commands that start a run: `mltrain run` and `clone`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import click

from ..config import parsers
from ..config.cron import Cron
from ..config.options import OPTIONS, SEARCH_OPTIONS, read_options
from ..config.search import EXPERIMENT
from ..monitor import provenance
from ..monitor.live import find
from ..runtime import frameworks
from ..submit import lasting_results
from ..submit.cloning import Clone
from . import parsing
from .context import attach_to


@click.command(
    "run", params=parsing.parameters(option for option in OPTIONS.values() if option.for_script)
)
@click.option("--name", help="The job's name. The default is the file's.")
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("arguments", nargs=-1)
def run_script(file: Path, arguments: tuple[str, ...], name: str | None, **options: Any) -> None:
    """Run a script or a notebook as a job, or with `--param` as a search.

    Put the script's own ARGUMENTS after `--`.
    """
    from ..submit.submission import Submission, from_file

    code = from_file(file, list(arguments))
    given = parsing.given(options)
    kind = EXPERIMENT if given.keys() & SEARCH_OPTIONS else frameworks.NONE.kind
    submission = Submission(kind, code, name, given)
    if submission.options.dry_run:
        click.echo(submission.as_yaml(), nl=False)
    elif submission.cron:
        click.echo(submission.schedule())
    else:
        attach_to(submission.start(), detach=submission.options.detach)


@click.command(params=parsing.parameters(option for option in OPTIONS.values() if option.for_clone))
@parsing.run_argument
@click.option("--name", help="The job's name. The default is the original's.")
@parsing.trust_option
def clone(run: str, name: str | None, trust: bool, **options: Any) -> None:
    """Start a run again, with the same code and variables, now or on a schedule."""
    original = find(run, trust=trust)
    given = parsing.given(options)
    set_option = OPTIONS["set"]
    if original.record.plan.applied:  # then it takes the paths of the spec's fields
        set_option = dataclasses.replace(set_option, parse=parsers.paths)
    changes = set_option.read(given.pop("set", {}))
    given = read_options(given)
    copy = Clone(original, changes, name, given.get("description"), given.get("tag", []))
    if "schedule" in given:
        cron = Cron.read(given["schedule"], given.get("timezone"))
        click.echo(copy.schedule(cron))
    else:
        if "detach" in given:
            lasting_results.check(original.record)
            for finding in provenance.findings_for_a_clone(original):  # no view will show it
                click.echo(f"Warning: {finding.message} [{finding.code}]", err=True)
        attach_to(copy.start(), detach="detach" in given)
