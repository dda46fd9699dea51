"""The command that sends a run to MLflow."""

from __future__ import annotations

import contextlib
import io

import click

from ..errors import Error, describe
from ..monitor.live import find
from ..records import locks
from ..tracking import destinations, mlflow_runs, outbox
from . import parsing


@click.command()
@parsing.run_argument
def track(run: str) -> None:
    """Send a run to MLflow.

    MLflow's usual settings, such as MLFLOW_TRACKING_URI, choose the server and the experiment.
    Nothing is sent twice.
    """
    found = find(run)
    destination = destinations.of_mlflow()
    with locks.holding(found.folder.path / mlflow_runs.LOCK, wait=False) as lock:
        if lock is None:
            click.echo(f"{found.name} is being sent to MLflow already.")
            return
        try:
            # MLflow prints a link for each run that ends, with any password that its URI has.
            with contextlib.redirect_stdout(io.StringIO()):
                tree = mlflow_runs.Tree(found)
                is_complete = tree.send_new()
        except Exception as error:
            reason = destination.masker().text(describe(error))
            hint = "Check MLFLOW_TRACKING_URI, and that the server is up."
            raise Error(
                "not-tracked", f"MLflow did not take {found.name}: {reason}", hint
            ) from None
    click.echo(f"{found.name} is MLflow's run {tree.root.id}, in experiment {tree.experiment}.")
    if is_complete:
        outbox.note_problem(found.folder, destination.key(found.home), None)
    else:
        outbox.add_run(found.home, found.name, {"mlflow": destination})
        click.echo("The rest is sent as it happens.")
