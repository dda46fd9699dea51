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
    """One run of a job. Get one from `tfjob`, `get`, `runs` or a magic's `--as`.

    Displayed in a notebook, it shows its live view.
    """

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
        """The plain values that the code reads, such as `lr`. Credentials are masked."""
        return copy.deepcopy(self._live.record.parameters)

    @property
    def description(self) -> str | None:
        """The note that `--description` gave it."""
        return self._live.record.description

    @property
    def tags(self) -> list[str]:
        """Its tags, from `--tag` and the method `tag`."""
        return tags.of(self._live.folder, self._live.record)

    @property
    def status(self) -> Status:
        """Pending, Running, Succeeded, Failed or Stopped, as a `Status`, which equals that text.

        A trial can also be Pruned, and a step Skipped.
        """
        return self._live.snapshot().status

    @property
    def plan(self) -> dict[str, Any]:
        """Where and how it runs, as a dict with `engine`, `framework` and `mode`.

        If its workers share each batch, it also has `batch_norm`, `input`, and the `split` that
        they chose, with its `split_reason`.
        """
        live = self._live.representative_run()
        return data.plan(live.record.plan, live.snapshot())

    @property
    def replicas(self) -> list[Replica]:
        """Its replicas as they are now, with the chief first.

        Each has `name`, `status`, `restarts`, `reason`, `node`, `gpus`, `pids` and `history`.
        Its `speed` has `steps_per_second`, `rows_per_second` and `shares`. Its `usage` has `cores`,
        `core_limit`, and `memory`, `peak_memory` and `memory_limit` in bytes. What has not been
        measured is None.
        """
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
        """The source code that ran, followed by your functions and modules that it used."""
        return provenance.of(self._live).code

    @property
    def commit(self) -> str | None:
        """The git commit of the folder that it was started in, or None."""
        return self._live.record.commit

    @property
    def dirty(self) -> bool | None:
        """Whether that folder had uncommitted changes to tracked files."""
        return self._live.record.is_dirty

    @property
    def packages(self) -> dict[str, str]:
        """The versions of Python and of the packages that it loaded, once its code has ended."""
        return provenance.of(self._live).packages

    @property
    def data(self) -> dict[str, str]:
        """The checksum of each data file that it read, by path, once its code has ended."""
        return provenance.of(self._live).data

    @property
    def findings(self) -> list[Finding]:
        """Its warnings and notes. Each has a `code`, a `message` and a `hint`."""
        return [*self._live.snapshot().findings, *outbox.problems(self._live.folder)]

    @property
    def artifacts(self) -> list[Artifact]:
        """Its figures, tables and files. Each has a `name`, a `kind` and an absolute `path`."""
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
        """Return each replica's current Python stacks, as text. The run goes on undisturbed."""
        return stacks.of_run(self._live)

    def wait(self, timeout: float | str | None = None) -> Run:
        """Wait until the run has succeeded, and return it.

        This raises `RunFailed` if the run fails or is stopped, and `TimeoutError` if `timeout`
        passes first. Give that in seconds, or as text such as "10m".
        """
        with watching.stopped_if_nobody_is_there(self._live):
            self._live.wait(timeout)
        return self

    def stop(self) -> None:
        """End the run and all its processes. This does nothing if it is over."""
        self._live.stop()

    def tag(self, *words: str) -> None:
        """Add tags to find the run by. `mltrain clean` spares tagged runs."""
        self._live.snapshot()  # raises if it has been deleted
        tags.add(self._live.folder, words)

    def untag(self, *words: str) -> None:
        """Remove these tags."""
        self._live.snapshot()
        tags.remove(self._live.folder, words)

    def delete(self) -> None:
        """Stop the run, then remove its folder and the data that no other run uses."""
        delete(self._live.home, self._live.folder)

    def clone(self, /, **parameters: Any) -> Run:
        """Start a new run with the same code and variables, and with these parameters changed."""
        return self._handle_of_clone(Clone(self._live, parameters).start())

    def resume(self, /, **parameters: Any) -> Run:
        """Start a run that goes on from this one's last checkpoint, and return it.

        A keyword changes a parameter of the code, or else an option such as `workers`, `gpus`,
        `memory` or `timeout`. `epochs` and a search's `trials` count the earlier ones too.
        """
        return self._handle_of_clone(continuing.from_keywords(self._live, parameters).start())

    def plot(self, *metrics: str) -> Any:
        """Return a plotly figure of the named metrics, or of all metrics."""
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
