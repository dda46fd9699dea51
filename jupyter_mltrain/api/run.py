"""The handle on a run. It keeps nothing that the run's folder does not."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..display import watching
from ..errors import Error
from ..monitor import provenance, stacks
from ..monitor.live import LiveRun, delete
from ..records import tags
from ..records.snapshot import Artifact, Replica
from ..runtime.events import Finding, Status
from ..submit import continuing
from ..submit.cloning import Clone
from ..tracking import outbox
from ..views import data, figure


class Run:
    """A job that is waiting, running or over. Get one from `tfjob`, `get` or `runs`."""

    _outputs: Mapping[str, Any] | None = None
    _partial_outputs: Mapping[str, Any] | None = None

    def __init__(self, live: LiveRun) -> None:
        self._live = live

    @property
    def name(self) -> str:
        """The job's name, with a suffix that sets this run apart."""
        return self._live.name

    @property
    def kind(self) -> str:
        """What was run, such as `tfjob`, `experiment` or `pipeline`."""
        return self._live.record.kind

    @property
    def folder(self) -> Path:
        """The folder that holds its record, logs and outputs."""
        return self._live.folder.path

    @property
    def parameters(self) -> dict[str, Any]:
        """The plain values that the code reads, with credentials masked."""
        return copy.deepcopy(self._live.record.parameters)

    @property
    def description(self) -> str | None:
        """The note that `--description` gave it."""
        return self._live.record.description

    @property
    def tags(self) -> list[str]:
        """The words that `--tag` and `tag` have marked it with."""
        return tags.of(self._live.folder, self._live.record)

    @property
    def status(self) -> Status:
        """How far it has got."""
        return self._live.snapshot().status

    @property
    def plan(self) -> dict[str, Any]:
        """Where it runs and how its workers share the work, with the `split` that they took."""
        live = self._live.representative_run()
        return data.plan(live.record.plan, live.snapshot())

    @property
    def replicas(self) -> list[Replica]:
        """Its replicas as they are now, with the chief first."""
        return [
            copy.copy(replica) for replica in self._live.representative_run().snapshot().replicas
        ]

    @property
    def history(self) -> dict[str, list[float]]:
        """The chief's metrics: each name with its values so far."""
        live = self._live.representative_run()
        with live.lock:
            return live.snapshot().chief.history

    @property
    def code(self) -> str:
        """The source that ran, and then that of your functions and modules which it used."""
        return provenance.of(self._live).code

    @property
    def commit(self) -> str | None:
        """The git commit of the folder that it was submitted in."""
        return self._live.record.commit

    @property
    def dirty(self) -> bool | None:
        """Whether any tracked file differed from `commit`."""
        return self._live.record.is_dirty

    @property
    def packages(self) -> dict[str, str]:
        """The version of Python and of each package that the chief loaded, once its code ends."""
        return provenance.of(self._live).packages

    @property
    def data(self) -> dict[str, str]:
        """The digest of each data file that its code read, by path, once that code ends."""
        return provenance.of(self._live).data

    @property
    def findings(self) -> list[Finding]:
        """What there is to know about it. Each has a `code`, a `message` and a `hint`."""
        return [*self._live.snapshot().findings, *outbox.problems(self._live.folder)]

    @property
    def artifacts(self) -> list[Artifact]:
        """What `mlt.log_*` kept. Each has a `name`, a `kind` and an absolute `path`."""
        live = self._live.representative_run()
        return [_with_absolute_path(artifact, live) for artifact in live.snapshot().artifacts]

    @property
    def outputs(self) -> Mapping[str, Any]:
        """What the code assigned, changed or returned. It is empty until the run has succeeded."""
        if not self._outputs:
            self._outputs = self._live.outputs()
        return self._outputs

    @property
    def partial_outputs(self) -> Mapping[str, Any]:
        """What the code had assigned or changed when the run failed or was stopped.

        If its process was killed, that is the model of the last checkpoint.
        """
        if not self._partial_outputs:
            self._partial_outputs = self._live.partial_outputs()
        return self._partial_outputs

    def logs(self, replica: str | None = None) -> str:
        """Return one replica's log, or all of them with each line marked."""
        return self._live.log_reader(replica).read_new(to_the_end=True)

    def stacks(self) -> dict[str, str]:
        """Return where each thread is now, as text by replica. The run goes on undisturbed."""
        return stacks.of_run(self._live)

    def wait(self, timeout: float | str | None = None) -> Run:
        """Return the run once it has succeeded. Raise `RunFailed` if it fails or is stopped."""
        with watching.stopped_if_nobody_is_there(self._live):
            self._live.wait(timeout)
        return self

    def stop(self) -> None:
        """End the run and all its processes. This does nothing if it is over."""
        self._live.stop()

    def tag(self, *words: str) -> None:
        """Mark the run with words to find it by. `mltrain clean` spares tagged runs."""
        self._live.snapshot()  # raises if it has been deleted
        tags.add(self._live.folder, words)

    def untag(self, *words: str) -> None:
        """Take these tags from the run."""
        self._live.snapshot()
        tags.remove(self._live.folder, words)

    def delete(self) -> None:
        """Stop the run, then remove its folder and the data that no other run uses."""
        delete(self._live.home, self._live.folder)

    def clone(self, /, **parameters: Any) -> Run:
        """Start the same code on the same data again, with these parameters changed."""
        return self._handle_of_clone(Clone(self._live, parameters).start())

    def resume(self, /, **parameters: Any) -> Run:
        """Start a run that goes on from this one's last checkpoint, and return it.

        A keyword is a parameter of the code, `epochs` in all, a search's `trials` in all, or an
        option for resources, such as `workers`, `gpus`, `memory` or `timeout`.
        """
        return self._handle_of_clone(continuing.from_keywords(self._live, parameters).start())

    def plot(self, *metrics: str) -> Any:
        """Return a plotly figure of the metrics named, or of all."""
        with self._live.lock:
            return figure.curves(self._live.snapshot(), metrics)

    def widget(self) -> Any:
        """Return the live view as an ipywidgets widget, to put in a layout of your own."""
        from ..display.widget import RunWidget

        return RunWidget(self._live)

    def _handle_of_clone(self, live: LiveRun) -> Run:
        """Return the handle of the class that fits a clone of this run."""
        return Run(live)

    def __repr__(self) -> str:
        try:
            status = str(self.status)
        except Error:
            status = "deleted"
        return f"<{type(self).__name__} {self.name}: {status}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.folder == self.folder

    def __hash__(self) -> int:
        return hash(self.folder)

    def _repr_html_(self) -> str:
        return str(self._live.mime_bundle()["text/html"])

    def _ipython_display_(self) -> None:
        watching.show(self._live)


def _with_absolute_path(artifact: Artifact, live: LiveRun) -> Artifact:
    if artifact.is_elsewhere:
        return artifact
    return dataclasses.replace(artifact, path=str(live.folder.inside(artifact.path)))
