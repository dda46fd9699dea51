"""Shows a run live, with what its chief prints and displays: in a cell, or in a terminal."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from ..capture.kernel import is_headless, kernel_shell
from ..monitor.live import LiveRun
from ..records import locks
from ..records.snapshot import Snapshot
from ..records.steps import Node, PipelineSnapshot
from ..runtime import events
from ..runtime.events import Event
from ..runtime.storage.layout import FILES, REPLICA_FILES
from . import busy_kernel
from .cell import REDRAW_SECONDS, CellView
from .progress_lines import ProgressLines
from .terminal import TerminalView


def watch(run: LiveRun) -> None:
    """Show the run until it is over. If interrupted, a cell's view carries on by itself."""
    shell = kernel_shell()
    view = CellView(run, shell) if shell else TerminalView(run)
    output = _OutputReader(run)
    progress_lines = ProgressLines() if shell and is_headless() else None
    redrawn_at = 0.0
    with contextlib.closing(view):
        for snapshot in run.follow():
            busy_kernel.poll()
            for source, event in output.take_new(snapshot):
                view.replay(source, event)
            if snapshot.status.is_final or time.monotonic() > redrawn_at + REDRAW_SECONDS:
                view.redraw(snapshot)
                if progress_lines:
                    progress_lines.print_if_due(snapshot)
                redrawn_at = time.monotonic()
    folder = run.representative_run().folder.path
    for writer, files in (("the job", FILES), ("replicas other than the chief", REPLICA_FILES)):
        if (folder / files).is_dir():
            stream = sys.stdout if shell else sys.stderr
            print(f"The files that {writer} wrote are in {folder / files}", file=stream)


def show(run: LiveRun) -> None:
    """Show the run without waiting for it."""
    shell = kernel_shell()
    if shell:
        CellView(run, shell).close()
    else:
        print(run.mime_bundle()["text/plain"])


@contextlib.contextmanager
def stopped_if_nobody_is_there(*runs: LiveRun) -> Iterator[None]:
    """Have the runs stopped if an unattended notebook is ended while it waits for them.

    SIGINT to papermill interrupts its kernel. SIGTERM ends both, which frees the waiter lock, and
    the recorder notices that.
    """
    active = [run for run in runs if run.started_here and not run.snapshot().status.is_final]
    folders = [(run.parent or run).folder for run in active] if is_headless() else []
    with contextlib.ExitStack() as stack:
        for folder in folders:
            stack.enter_context(locks.hold_while_waiting(folder.waiter_lock))
        try:
            yield
        except KeyboardInterrupt:
            for folder in folders:
                folder.ask_to_stop()
            raise


class _OutputReader:
    """Reads what the chief has printed and displayed.

    A step's output comes whole when the step has ended, so that none is mixed with another's.
    """

    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._events_taken = 0
        self._steps_taken: set[str] = set()

    def take_new(self, state: Snapshot) -> Iterator[tuple[LiveRun, Event]]:
        """Yield each event that has not been taken yet, with the run that it comes from."""
        new = state.shown[self._events_taken :]
        self._events_taken = len(state.shown)
        for event in new:
            yield self._run, event
        if not isinstance(state, PipelineSnapshot):
            return
        with self._run.lock:
            ended = [node for node in state.nodes.values() if node.has_run and node.status.is_final]
        for node in ended:
            if node.key not in self._steps_taken:
                self._steps_taken.add(node.key)
                step = self._run.step(node.key)
                for event in _step_output(state, node, step.snapshot()):
                    yield step, event


def _step_output(pipeline: PipelineSnapshot, node: Node, step: Snapshot) -> Iterator[Event]:
    """Yield a step's output, if it has any, under a heading and with its last line ended."""
    shown = [event for event in step.shown if not isinstance(event, events.OutputCleared)]
    if not shown:
        return
    note = " (cached)" if node.is_cached else ""
    yield events.Printed(f"── {pipeline.label_of(node)}{note}\n")
    yield from shown
    last = shown[-1]
    if isinstance(last, events.Printed) and not last.text.endswith("\n"):
        yield events.Printed("\n")
