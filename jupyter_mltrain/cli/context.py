"""What a command does differently under `%mltrain`, and how it waits for a run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from ..capture.kernel import is_headless
from ..display import watching
from ..errors import Error, RunFailed
from ..monitor.live import LiveRun


@dataclass
class InNotebook:
    attend: Callable[[LiveRun, bool], None]  # it also brings the outputs in
    namespace: dict[str, Any]
    cell: str | None  # the text under `%%mltrain`


def notebook() -> InNotebook | None:
    found: InNotebook | None = click.get_current_context().obj
    return found


def attend(run: LiveRun, *, detach: bool = False) -> None:
    if inside := notebook():
        inside.attend(run, detach)
    elif detach:
        click.echo(run.name)
    else:
        try:
            watching.watch(run)
        except KeyboardInterrupt:
            click.echo(
                f"\n{run.name} goes on. `mltrain attach {run.name}` shows it again, and "
                f"`mltrain stop {run.name}` ends it.",
                err=True,
            )
            raise
        run.wait()


def attend_all(runs: list[LiveRun], *, detach: bool) -> None:
    """One that fails does not hide the rest."""
    failures = []
    for run in runs:
        try:
            attend(run, detach=detach)
        except RunFailed as failure:
            failures.append(failure)
        except Error as error:
            for other in runs if error.code == "interrupted" and is_headless() else ():
                other.stop()
            raise
    if failures:
        raise failures[0]
