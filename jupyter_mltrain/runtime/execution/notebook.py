"""Runs a notebook through papermill, with an engine whose kernel is this process.

So its cells are the job's code as any cell is: `fit` is distributed, and metrics are reported.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import logging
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

from .. import artifacts, failures
from ..bundle import Program
from ..job import Job
from ..values.functions import Source
from . import code

_LONGEST_STREAM, _SLOW_SECONDS = 500_000, 1.0
_TOO_LONG = "\n[Some lines are only in the run's log.]\n"


class NotebookRun:
    def __init__(
        self, job: Job, program: Program, namespace: dict[str, Any], labels: dict[str, str]
    ) -> None:
        """`labels` gets each cell's name, for tracebacks."""
        self._job, self._program, self._namespace, self._labels = job, program, namespace, labels
        self._notebook: Any = None
        self._outputs: list[Any] = []
        self._displays: dict[str | None, list[Any]] = {}
        self._error: BaseException | None = None
        self._lock = threading.RLock()
        self._name = Path(program.filename).name

    def run(self, show: Callable[[Any], None]) -> None:
        run = self

        class InThisProcess(Engine):
            @classmethod
            def execute_managed_notebook(cls, nb_man: Any, *_: Any, **__: Any) -> None:
                run._run_cells(nb_man, show)

        papermill_engines.register("mltrain", InThisProcess)
        logging.getLogger("papermill").setLevel(logging.ERROR)
        self._job.on_display = self._on_display
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.suppress(papermill.PapermillExecutionError),
        ):
            (source := Path(folder, "source.ipynb")).write_text(self._program.source)
            given = self._program.overrides
            papermill.execute_notebook(source, None, given, "mltrain", progress_bar=False)
        if self._job.replica.is_chief or self._error:
            self._keep()
        if self._error:
            raise self._error

    def _run_cells(self, manager: Any, show: Callable[[Any], None]) -> None:
        self._notebook, count = manager.nb, 0
        self._notebook.metadata.papermill["input_path"] = self._name
        for index, cell in enumerate(self._notebook.cells):
            manager.cell_start(cell, index)
            is_skipped = cell.cell_type != "code" or "skip-execution" in cell.metadata.get(
                "tags", ()
            )
            goes_on = True
            if not is_skipped and cell.source.strip():
                cell.execution_count = count = count + 1
                goes_on = self._run_cell(cell, show)
            if self._error:
                manager.cell_exception(cell, index, exception=self._error)
            manager.cell_complete(cell, index)
            if not goes_on:
                return

    def _run_cell(self, cell: Any, show: Callable[[Any], None]) -> bool:
        """A slow cell may be the last, so the notebook is kept as it stands."""
        shell, self._outputs = get_ipython(), cell.outputs
        source = shell.transform_cell(cell.source)
        filename = Source(source, 0).filename
        self._labels[filename] = f"Cell In[{cell.execution_count}]"
        shell.execution_count = cell.execution_count
        own = dataclasses.replace(self._program, source=source, filename=filename, overrides={})
        timer = threading.Timer(_SLOW_SECONDS, self._keep)
        if self._job.replica.is_chief:
            timer.start()
        out, err = (
            _Copying(getattr(sys, name), name, self._on_text) for name in ("stdout", "stderr")
        )
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                show(code.run_source(own, self._namespace))
        except BaseException as error:
            if isinstance(error, SystemExit) and error.code in (None, 0):
                return False
            trace = failures.format_traceback(error, self._labels).split("\n")
            self._add("error", ename=type(error).__name__, evalue=str(error), traceback=trace)
            self._error = error
        finally:
            timer.cancel()
        return not self._error

    def _on_text(self, stream: str, text: str) -> None:
        with self._lock:
            last = self._outputs[-1] if self._outputs else {}
            if last.get("name") != stream:
                self._add("stream", name=stream, text=text)
                return
            last["text"] += text
            if len(last["text"]) > 2 * _LONGEST_STREAM:
                half = _LONGEST_STREAM // 2
                last["text"] = last["text"][:half] + _TOO_LONG + last["text"][-half:]

    def _on_display(self, message: dict[str, Any] | None) -> None:
        with self._lock:
            if message is None:
                self._outputs.clear()
                return
            shown = {"data": message["data"], "metadata": message["metadata"] or {}}
            earlier = self._displays.setdefault((message["transient"] or {}).get("display_id"), [])
            if message["update"]:
                for output in earlier:
                    output.update(shown)
            else:
                earlier.append(self._add("display_data", **shown))

    def _add(self, kind: str, **fields: Any) -> Any:
        with self._lock:
            self._outputs.append(nbformat.from_dict({"output_type": kind, **fields}))
            return self._outputs[-1]

    def _keep(self) -> None:
        replica = self._job.replica
        name = self._name if replica.is_chief else f"{Path(self._name).stem} ({replica.name}).ipynb"
        with self._lock:
            artifacts.save_notebook(name, copy.deepcopy(self._notebook))


class _Copying:
    """A stream that also gives its text to the cell, even after a logger has kept it."""

    def __init__(self, stream: Any, name: str, on_text: Callable[[str, str], None]) -> None:
        self._stream, self._name, self._on_text = stream, name, on_text

    def write(self, text: str) -> int:
        written: int = self._stream.write(text)
        if text:
            self._on_text(self._name, text)
        return written

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
