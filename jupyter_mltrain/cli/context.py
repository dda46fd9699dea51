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
    """The notebook in which `%mltrain` runs a command."""

    attach_to: Callable[[LiveRun, bool], None]  # it also brings the outputs in
    attach_later: Callable[[LiveRun, bool], None]  # True asks for its partial outputs
    namespace: dict[str, Any]
    cell: str | None  # the text under `%%mltrain`


def current_notebook() -> InNotebook | None:
    """Return the notebook of the running command, or None in a shell."""
    notebook: InNotebook | None = click.get_current_context().obj
    return notebook


def attach_to(run: LiveRun, *, detach: bool = False) -> None:
    """Show a run until it ends, and raise unless it succeeds. With `detach`, do not wait."""
    if notebook := current_notebook():
        notebook.attach_to(run, detach)
        return
    if detach:
        click.echo(run.name)
        return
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


def attach_to_all(runs: list[LiveRun], *, detach: bool) -> None:
    """Attach to each run in turn. The first failure is raised last, so it hides no other run."""
    failures = []
    for run in runs:
        try:
            attach_to(run, detach=detach)
        except RunFailed as failure:
            failures.append(failure)
        except Error as error:
            if error.code == "interrupted" and is_headless():
                for other in runs:
                    other.stop()
            raise
    if failures:
        raise failures[0]
