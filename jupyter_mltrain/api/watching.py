"""Shows a run live, with what its chief prints and displays: in a cell, or in a terminal."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from ..errors import Error
from ..runtime import wire
from ..store.snapshot import Snapshot, Status
from ..views import wording

if TYPE_CHECKING:
    from .run import Run

_REDRAW_SECONDS = 0.25
_COLOURS = {Status.RUNNING: "blue", Status.SUCCEEDED: "green", Status.FAILED: "red"}


def kernel_shell() -> Any:
    """The IPython shell, if it has a notebook in front of it."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell if getattr(shell, "kernel", None) else None


def watch(run: Run) -> None:
    """Show the run until it is over. If interrupted, a cell's view carries on by itself."""
    shell = kernel_shell()
    view = _CellView(run, shell) if shell else _TerminalView(run)
    replayed, redrawn = 0, 0.0
    with contextlib.closing(view):
        for snapshot in run._follow():
            new, replayed = snapshot.shown[replayed:], len(snapshot.shown)
            for event in new:
                view.replay(event)
            if snapshot.status.is_final or time.monotonic() > redrawn + _REDRAW_SECONDS:
                view.redraw(snapshot)
                redrawn = time.monotonic()


def show(run: Run) -> None:
    """Show the run without waiting for it."""
    if shell := kernel_shell():
        _CellView(run, shell).close()
    else:
        print(run._drawn()["text/plain"])


class _CellView:
    def __init__(self, run: Run, shell: Any) -> None:
        from IPython.display import DisplayHandle

        self._run, self._publisher, self._handle = run, shell.display_pub, DisplayHandle()
        self._is_final = run.status.is_final
        self._drawn = run._drawn()
        self._handle.display(self._drawn, raw=True)

    def redraw(self, snapshot: Snapshot) -> None:
        self._is_final = snapshot.status.is_final
        drawn = self._run._drawn()
        if drawn != self._drawn:
            self._drawn = drawn
            self._handle.update(drawn, raw=True)

    def replay(self, event: wire.Event) -> None:
        if event["type"] == "print":
            sys.stdout.write(event["text"])
            return
        sys.stdout.flush()
        if event["type"] == "clear":
            self._publisher.clear_output(wait=True)
            self._handle.display(self._drawn, raw=True)
        elif self._run._trusted:  # a display can hold scripts
            self._publisher.publish(**self._run._display_of(event))

    def close(self) -> None:
        if not self._is_final:
            threading.Thread(target=self._follow, name=self._run.name, daemon=True).start()

    def _follow(self) -> None:
        # Updates find their own output. Anything printed here would land in another cell.
        with contextlib.suppress(Error):
            for snapshot in self._run._follow():
                self.redraw(snapshot)
                time.sleep(_REDRAW_SECONDS)


class _TerminalView:
    """The code's own output goes to standard output, and the view to standard error."""

    def __init__(self, run: Run) -> None:
        from rich.console import Console
        from rich.live import Live

        self._run, self._console = run, Console(stderr=True, markup=False, highlight=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._last_line = ""
        if self._console.is_terminal:
            self._live.start()

    def redraw(self, snapshot: Snapshot) -> None:
        from rich.text import Text

        drawn = Text(self._run._drawn()["text/plain"])
        for status, colour in _COLOURS.items():
            drawn.highlight_words([wording.status(status)], colour)
        if snapshot.status.is_final:
            self._live.stop()
            self._console.print(drawn, soft_wrap=True)
        elif self._console.is_terminal:
            self._live.update(drawn, refresh=True)
        elif (line := _one_line(snapshot)) != self._last_line:
            self._last_line = line
            self._console.print(line, soft_wrap=True)

    def replay(self, event: wire.Event) -> None:
        if event["type"] == "print":
            print(event["text"], end="", flush=not self._live.is_started)
        elif event["type"] == "display":
            print(self._run._display_of(event)["data"].get("text/plain", ""))

    def close(self) -> None:
        self._live.stop()


def _one_line(snapshot: Snapshot) -> str:
    """For a log file: it changes once an epoch at most."""
    metrics = snapshot.chief.metrics
    curves = wording.main_curves(snapshot)
    parts = [f"{snapshot.name}: {snapshot.status}", snapshot.reason]
    parts += [f"step {series.steps[-1]}" for series in list(curves.values())[:1]]
    parts += [f"{name} {wording.number(metrics[name].values[-1])}" for name in curves]
    return " · ".join(filter(None, parts))
