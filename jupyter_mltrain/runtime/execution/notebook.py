"""Runs a notebook through papermill, with an engine whose kernel is this process.

So its cells are the job's code as any cell is: `fit` is distributed, and metrics are reported.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nbformat
import papermill
from IPython import get_ipython
from papermill.engines import Engine, papermill_engines

from .. import artifacts, failures, overrides
from ..bundle import Program
from ..job import Job
from ..values.functions import Source
from . import code

_LONGEST_STREAM = 500_000
_SLOW_SECONDS = 1.0
_TOO_LONG = "\n[Some lines are only in the run's log.]\n"


class NotebookRun:
    """Runs a notebook's cells, and saves it with their outputs as an artifact."""

    def __init__(
        self, job: Job, program: Program, namespace: dict[str, Any], labels: dict[str, str]
    ) -> None:
        """Prepare the run. It adds each cell's name to `labels`, for tracebacks."""
        self._job = job
        self._program = program
        self._namespace = namespace
        self._labels = labels
        self._notebook: Any = None
        self._outputs: list[Any] = []  # of the cell that is running
        self._displays: dict[str | None, list[Any]] = {}  # outputs, by their display id
        self._error: BaseException | None = None
        self._lock = threading.RLock()
        self._name = Path(program.filename).name

    def run(self, show: Callable[[Any], None]) -> None:
        """Run every cell, and raise what the first to fail has raised."""
        notebook_run = self

        class InThisProcess(Engine):
            @classmethod
            def execute_managed_notebook(cls, nb_man: Any, *_: Any, **__: Any) -> None:
                notebook_run._run_cells(nb_man, show)

        papermill_engines.register("mltrain", InThisProcess)
        logging.getLogger("papermill").setLevel(logging.ERROR)
        self._job.on_display = self._on_display
        os.environ["JPY_SESSION_NAME"] = self._program.filename  # as Jupyter tells a kernel
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.suppress(papermill.PapermillExecutionError),
        ):
            source = Path(folder, "source.ipynb")
            source.write_text(self._program.source)
            parameters = self._program.overrides
            papermill.execute_notebook(source, None, parameters, "mltrain", progress_bar=False)
        if self._job.replica.is_chief or self._error:
            self._save()
        if self._error:
            raise self._error

    def _run_cells(self, manager: Any, show: Callable[[Any], None]) -> None:
        """Run the cells until one ends the run, and tell papermill's manager of each."""
        self._notebook = manager.nb
        self._notebook.metadata.papermill["input_path"] = self._name
        execution_count = 0
        for index, cell in enumerate(self._notebook.cells):
            manager.cell_start(cell, index)
            goes_on = True
            if _is_to_run(cell):
                execution_count += 1
                cell.execution_count = execution_count
                goes_on = self._run_cell(cell, show)
            if self._error:
                manager.cell_exception(cell, index, exception=self._error)
            manager.cell_complete(cell, index)
            if not goes_on:
                return

    def _run_cell(self, cell: Any, show: Callable[[Any], None]) -> bool:
        """Run one cell, and return whether the next is to run."""
        shell = get_ipython()
        self._outputs = cell.outputs
        tags = cell.metadata.get("tags", ())
        if "injected-parameters" in tags:
            cell.source = overrides.as_cell(self._program.overrides, self._namespace)
        pinned = self._program.overrides if "parameters" in tags else {}
        source = shell.transform_cell(cell.source)
        filename = Source(source, 0).filename
        self._labels[filename] = f"Cell In[{cell.execution_count}]"
        shell.execution_count = cell.execution_count
        program = dataclasses.replace(
            self._program, source=source, filename=filename, overrides=pinned
        )
        # A slow cell may be the last, so the notebook is saved while it runs.
        timer = threading.Timer(_SLOW_SECONDS, self._save)
        if self._job.replica.is_chief:
            timer.start()
        stdout = _Tee(sys.stdout, "stdout", self._on_text)
        stderr = _Tee(sys.stderr, "stderr", self._on_text)
        try:
            with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
                show(code.run_source(program, self._namespace))
        except BaseException as error:
            if isinstance(error, SystemExit) and error.code in (None, 0):
                return False
            trace = failures.format_traceback(error, self._labels).split("\n")
            self._add_output(
                "error", ename=type(error).__name__, evalue=str(error), traceback=trace
            )
            self._error = error
        finally:
            timer.cancel()
        return not self._error

    def _on_text(self, stream: str, text: str) -> None:
        """Add printed text to the cell. A very long stream loses its middle."""
        with self._lock:
            last = self._outputs[-1] if self._outputs else {}
            if last.get("name") != stream:
                self._add_output("stream", name=stream, text=text)
                return
            last["text"] += text
            if len(last["text"]) > 2 * _LONGEST_STREAM:
                half = _LONGEST_STREAM // 2
                last["text"] = last["text"][:half] + _TOO_LONG + last["text"][-half:]

    def _on_display(self, message: dict[str, Any] | None) -> None:
        """Add or update a display of the cell. None clears its outputs."""
        with self._lock:
            if message is None:
                self._outputs.clear()
                return
            shown = {"data": message["data"], "metadata": message["metadata"] or {}}
            transient = message["transient"] or {}
            earlier = self._displays.setdefault(transient.get("display_id"), [])
            if message["update"]:
                for output in earlier:
                    output.update(shown)
            else:
                earlier.append(self._add_output("display_data", **shown))

    def _add_output(self, kind: str, **fields: Any) -> Any:
        """Add an output to the cell, and return it."""
        with self._lock:
            self._outputs.append(nbformat.from_dict({"output_type": kind, **fields}))
            return self._outputs[-1]

    def _save(self) -> None:
        """Save the notebook as it stands."""
        replica = self._job.replica
        name = self._name if replica.is_chief else f"{Path(self._name).stem} ({replica.name}).ipynb"
        with self._lock:
            artifacts.save_notebook(name, copy.deepcopy(self._notebook))


def _is_to_run(cell: Any) -> bool:
    if cell.cell_type != "code" or "skip-execution" in cell.metadata.get("tags", ()):
        return False
    return bool(cell.source.strip())


class _Tee:
    """A stream that also gives its text to the cell, even after a logger has kept it."""

    def __init__(self, stream: Any, name: str, on_text: Callable[[str, str], None]) -> None:
        self._stream = stream
        self._name = name
        self._on_text = on_text

    def write(self, text: str) -> int:
        written: int = self._stream.write(text)
        if text:
            self._on_text(self._name, text)
        return written

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
