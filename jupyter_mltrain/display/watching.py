"""Shows a run live, with what its chief prints and displays: in a cell, or in a terminal."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from ..capture.kernel import is_headless, kernel_shell
from ..errors import Error
from ..monitor.live import LiveRun
from ..records import locks
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime import events
from ..runtime.events import Event, Status
from ..runtime.storage.layout import FILES
from ..views import data, wording

_REDRAW_SECONDS = 0.5
_scrapped: dict[str, str] = {}  # by job: its first run in this kernel, which has the job's name
_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
_COLOURS = {Status.RUNNING: "blue", Status.SUCCEEDED: "green", Status.FAILED: "red"}


def watch(run: LiveRun) -> None:
    """Show the run until it is over. If interrupted, a cell's view carries on by itself."""
    shell = kernel_shell()
    view = _CellView(run, shell) if shell else _TerminalView(run)
    replay, redrawn = _Replay(run), 0.0
    lines = _ProgressLines() if shell and is_headless() else None
    with contextlib.closing(view):
        for snapshot in run.follow():
            for source, event in replay.take_new(snapshot):
                view.replay(source, event)
            if snapshot.status.is_final or time.monotonic() > redrawn + _REDRAW_SECONDS:
                view.redraw(snapshot)
                if lines:
                    lines.add(snapshot)
                redrawn = time.monotonic()
    if (returned := run.telling_run().folder.path / FILES).is_dir():
        print(f"The files that the job wrote are in {returned}", file=None if shell else sys.stderr)


@contextlib.contextmanager
def stopped_if_nobody_is_there(*runs: LiveRun) -> Iterator[None]:
    """SIGINT to papermill interrupts its kernel. SIGTERM ends both, which the recorder notices."""
    going = [run for run in runs if run.started_here and not run.snapshot().status.is_final]
    folders = [(run.parent or run).folder for run in going] if is_headless() else []
    with contextlib.ExitStack() as stack:
        for folder in folders:
            stack.enter_context(locks.hold_while_waiting(folder.waiter_lock))
        try:
            yield
        except KeyboardInterrupt:
            for folder in folders:
                folder.ask_to_stop()
            raise


def show(run: LiveRun) -> None:
    """Show the run without waiting for it."""
    if shell := kernel_shell():
        _CellView(run, shell).close()
    else:
        print(run.drawn()["text/plain"])


class _Replay:
    """What the chief has printed and displayed. A step's comes whole, so that none is mixed up."""

    def __init__(self, run: LiveRun) -> None:
        self._run, self._count, self._steps = run, 0, set[str]()

    def take_new(self, state: Snapshot) -> Iterator[tuple[LiveRun, Event]]:
        new, self._count = state.shown[self._count :], len(state.shown)
        yield from ((self._run, event) for event in new)
        if not isinstance(state, PipelineSnapshot):
            return
        with self._run.lock:
            ended = [n for n in state.nodes.values() if n.has_run and n.status.is_final]
        for node in (node for node in ended if node.key not in self._steps):
            self._steps.add(node.key)
            step = self._run.step(node.key)
            shown = [
                event
                for event in step.snapshot().shown
                if not isinstance(event, events.OutputCleared)
            ]
            if shown:
                heading = f"── {state.label_of(node)}{' (cached)' * node.is_cached}\n"
                yield step, events.Printed(heading)
                yield from ((step, event) for event in shown)
                if isinstance(shown[-1], events.Printed) and not shown[-1].text.endswith("\n"):
                    yield step, events.Printed("\n")


class _ProgressLines:
    """For the log of an unattended notebook, which shows no updates. They come ever more rarely."""

    def __init__(self) -> None:
        self._line, self._next = "", 0.0
        self._state: object = None

    def add(self, snapshot: Snapshot) -> None:
        line, state = _one_line(snapshot), (snapshot.status, snapshot.blocking_findings)
        if line != self._line and (state != self._state or snapshot.elapsed > self._next):
            self._line, self._state = line, state
            self._next = max(snapshot.elapsed * 1.1, snapshot.elapsed + 1)
            sys.stdout.flush()
            print(line, file=sys.stderr, flush=True)


class _CellView:
    """One output in four forms. Each front end takes the best that it knows."""

    def __init__(self, run: LiveRun, shell: Any) -> None:
        from IPython.display import DisplayHandle

        self._run, self._publisher, self._handle = run, shell.display_pub, DisplayHandle()
        self._is_final = run.snapshot().status.is_final
        self._widget: Any = None
        self._is_headless = is_headless()
        if not (self._is_final or self._is_headless):
            from .widget import RunWidget

            self._widget = RunWidget(run)
        self._state, self._drawn = self._version(), self._forms()
        self._handle.display(self._drawn, raw=True)

    def redraw(self, snapshot: Snapshot) -> None:
        self._is_final = snapshot.status.is_final
        state = self._version()
        if state == self._state:
            return
        self._state, self._drawn = state, self._forms()
        self._handle.update(self._drawn, raw=True)
        if self._is_final and self._widget:
            self._widget.close()

    def _version(self) -> tuple[Any, ...]:
        # The static forms show the time, which moves on when nothing else does.
        return self._is_final, self._run.version(), time.monotonic() // 5

    def _forms(self) -> dict[str, Any]:
        forms = self._run.drawn()
        if self._is_headless:
            job, name = self._run.record.job, self._run.name
            with self._run.lock:
                scrap_name = job if _scrapped.setdefault(job, name) == name else name
                forms |= data.scrap(scrap_name, self._run.snapshot())
        # A widget dies with its kernel, so the output that is saved has none.
        if self._widget and not self._is_final:
            forms[_WIDGET_TYPE] = {
                "version_major": 2,
                "version_minor": 0,
                "model_id": self._widget.model_id,
            }
        return forms

    def replay(self, source: LiveRun, event: Event) -> None:
        if isinstance(event, events.Printed):
            sys.stdout.write(event.text)
            return
        sys.stdout.flush()
        if isinstance(event, events.OutputCleared):
            self._publisher.clear_output(wait=True)
            self._handle.display(self._drawn, raw=True)
        elif (
            isinstance(event, events.Displayed) and self._run.trusted
        ):  # a display can hold scripts
            self._publisher.publish(**source.display_of(event))

    def close(self) -> None:
        if not self._is_final:
            threading.Thread(target=self._follow, name=self._run.name, daemon=True).start()

    def _follow(self) -> None:
        # Updates find their own output. Anything printed here would land in another cell.
        with contextlib.suppress(Error):
            for snapshot in self._run.follow():
                self.redraw(snapshot)
                time.sleep(_REDRAW_SECONDS)


class _TerminalView:
    """The code's own output goes to standard output, and the view to standard error."""

    def __init__(self, run: LiveRun) -> None:
        from rich.console import Console
        from rich.live import Live

        self._run, self._console = run, Console(stderr=True, markup=False, highlight=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._last_line, self._is_mid_line = "", False
        if self._console.is_terminal:
            self._live.start()

    def redraw(self, snapshot: Snapshot) -> None:
        if snapshot.status.is_final:
            self._live.stop()
            if self._is_mid_line:
                self._console.print()
            self._console.print(self._coloured(), soft_wrap=True)
        elif self._console.is_terminal:
            self._live.update(self._coloured(), refresh=True)
        elif (line := _one_line(snapshot)) != self._last_line:
            self._last_line = line
            self._console.print(line, soft_wrap=True)

    def replay(self, source: LiveRun, event: Event) -> None:
        if isinstance(event, events.Printed):
            self._is_mid_line = not event.text.endswith("\n")
            print(event.text, end="", flush=not self._live.is_started)
        elif isinstance(event, events.Displayed):
            print(source.display_of(event)["data"].get("text/plain", ""))

    def close(self) -> None:
        self._live.stop()

    def _coloured(self) -> Any:
        from rich.text import Text

        drawn = Text(self._run.drawn()["text/plain"])
        for status, colour in _COLOURS.items():
            drawn.highlight_words([wording.status(status)], colour)
        return drawn


def _one_line(snapshot: Snapshot) -> str:
    """For a log file: it changes once an epoch or a trial at most."""
    curves = wording.main_curves(snapshot)
    parts = [f"{snapshot.name}: {snapshot.status}", snapshot.reason]
    parts += [f"{finding.message} {finding.hint}" for finding in snapshot.blocking_findings]
    if isinstance(snapshot, SearchSnapshot):
        parts += [
            wording.trials_done(snapshot),
            wording.best(snapshot) and "best " + wording.best(snapshot),
        ]
    if isinstance(snapshot, PipelineSnapshot):
        going = [node.title for node in snapshot.steps if node.status is Status.RUNNING]
        parts += [wording.steps_done(snapshot), wording.listed(going, 5)]
    parts += [f"step {series.steps[-1]}" for series in list(curves.values())[:1]]
    parts += [f"{name} {wording.number(series.values[-1])}" for name, series in curves.items()]
    return " · ".join(filter(None, parts))
