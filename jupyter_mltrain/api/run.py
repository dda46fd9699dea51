"""The handle on a run. It keeps nothing that the run's folder does not."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..display import watching
from ..errors import Error
from ..monitor.live import LiveRun, delete, find, open_all
from ..monitor.remote import Place
from ..records.home import Home
from ..records.snapshot import Artifact, Finding, Replica, Status
from ..submit.cloning import Clone
from ..views import figure


class Run:
    """A job that is waiting, running or over. Get one from `tfjob`, `get` or `runs`."""

    _outputs: Mapping[str, Any] | None = None

    def __init__(self, live: LiveRun) -> None:
        self._live = live

    @property
    def name(self) -> str:
        return self._live.name

    @property
    def kind(self) -> str:
        return self._live.record.kind

    @property
    def folder(self) -> Path:
        return self._live.folder.path

    @property
    def parameters(self) -> dict[str, Any]:
        """The plain values that the code reads, with credentials masked."""
        return copy.deepcopy(self._live.record.parameters)

    @property
    def description(self) -> str | None:
        return self._live.record.description

    @property
    def status(self) -> Status:
        return self._live.snapshot().status

    @property
    def replicas(self) -> list[Replica]:
        return [copy.copy(replica) for replica in self._live.telling_run().snapshot().replicas]

    @property
    def history(self) -> dict[str, list[float]]:
        """The chief's metrics: each name with its values so far."""
        live = self._live.telling_run()
        with live.lock:
            return live.snapshot().chief.history

    @property
    def findings(self) -> list[Finding]:
        return list(self._live.snapshot().findings)

    @property
    def artifacts(self) -> list[Artifact]:
        """What `mlt.log_*` kept. Each has a `name`, a `kind` and an absolute `path`."""
        live = self._live.telling_run()
        return [
            artifact
            if artifact.is_elsewhere
            else dataclasses.replace(artifact, path=str(live.folder.inside(artifact.path)))
            for artifact in live.snapshot().artifacts
        ]

    @property
    def outputs(self) -> Mapping[str, Any]:
        if not self._outputs:
            self._outputs = self._live.outputs()
        return self._outputs

    def logs(self, replica: str | None = None) -> str:
        """One replica's log, or all of them with each line marked."""
        return self._live.log_reader(replica).read_new(to_the_end=True)

    def wait(self, timeout: float | str | None = None) -> Run:
        """Return the run once it has succeeded. Raises `RunFailed` if it fails or is stopped."""
        with watching.stopped_if_nobody_is_there(self._live):
            self._live.wait(timeout)
        return self

    def stop(self) -> None:
        """End the run and all its processes. Harmless if it is over."""
        self._live.stop()

    def delete(self) -> None:
        """Stop the run, then remove its folder and the data that no other run uses."""
        delete(self._live.home, self._live.folder)

    def clone(self, /, **parameters: Any) -> Run:
        """Start the same code on the same data again, with these parameters changed."""
        return as_run(Clone(self._live, parameters).start())

    def plot(self, *metrics: str) -> Any:
        """A plotly figure of the metrics named, or of all."""
        with self._live.lock:
            return figure.curves(self._live.snapshot(), metrics)

    def widget(self) -> Any:
        """The live view as an ipywidgets widget, to put in a layout of your own."""
        from ..display.widget import RunWidget

        return RunWidget(self._live)

    def __repr__(self) -> str:
        with contextlib.suppress(Error):
            return f"<Run {self.name}: {self.status}>"
        return f"<Run {self.name}: deleted>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.folder == self.folder

    def __hash__(self) -> int:
        return hash(self.folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return get, (self.name,)

    def _repr_html_(self) -> str:
        return str(self._live.drawn()["text/html"])

    def _ipython_display_(self) -> None:
        watching.show(self._live)


def as_run(live: LiveRun) -> Run:
    from .experiment import Experiment, Trial
    from .pipeline import Pipeline, step_of

    if live.parent:
        key = live.name.removeprefix(f"{live.parent.name}-")
        return (
            step_of(live.parent, key) if live.parent.record.is_pipeline else Trial(live.parent, key)
        )
    if live.record.is_pipeline:
        return Pipeline(live)
    return Experiment(live) if live.record.search else Run(live)


def get(
    name: str, *, trust: bool = False, on: str | None = None, namespace: str | None = None
) -> Run:
    """The run of that name, or the latest run of the job of that name.

    One that this home folder does not have is looked for on the cluster.

    Outputs are pickles. Those of a run that this home folder did not start need `trust=True`.
    """
    return as_run(find(str(name), trust=trust, place=Place(on, namespace)))


def runs() -> list[Run]:
    """All runs, newest first. A damaged one is left out, with a warning."""
    readable, damaged = open_all(Home())
    for error in damaged:
        warnings.warn(str(error), stacklevel=2)
    return [as_run(live) for live in readable]
