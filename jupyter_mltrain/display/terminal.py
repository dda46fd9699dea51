"""Shows a run in a terminal, or in whatever takes its place."""

from __future__ import annotations

import sys
from typing import Any

from ..monitor.live import LiveRun
from ..records.snapshot import Snapshot
from ..runtime import events
from ..runtime.events import Event, Status
from ..views import wording
from .progress_lines import progress_line

_COLOURS = {Status.RUNNING: "blue", Status.SUCCEEDED: "green", Status.FAILED: "red"}


class TerminalView:
    """Sends the code's own output to standard output, and the view to standard error."""

    def __init__(self, run: LiveRun) -> None:
        from rich.console import Console
        from rich.live import Live

        self._run = run
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._last_line = ""
        self._is_mid_line = False
        if self._console.is_terminal:
            self._live.start()

    def redraw(self, snapshot: Snapshot) -> None:
        """Update the view in a terminal, and print a line of progress elsewhere."""
        if snapshot.status.is_final:
            self._live.stop()
            if self._is_mid_line:
                self._console.print()
            self._console.print(self._coloured_text(), soft_wrap=True)
        elif self._console.is_terminal:
            self._live.update(self._coloured_text(), refresh=True)
        else:
            line = progress_line(snapshot)
            if line != self._last_line:
                self._last_line = line
                self._console.print(line, soft_wrap=True)

    def replay(self, source: LiveRun, event: Event) -> None:
        """Print what the code of `source` printed, or the text of what it displayed."""
        if isinstance(event, events.Printed):
            self._is_mid_line = not event.text.endswith("\n")
            print(event.text, end="", flush=not self._live.is_started)
        elif isinstance(event, events.Displayed):
            print(source.display_of(event)["data"].get("text/plain", ""))

    def close(self) -> None:
        self._live.stop()

    def _coloured_text(self) -> Any:
        from rich.text import Text

        text = Text(self._run.mime_bundle()["text/plain"])
        for status, colour in _COLOURS.items():
            text.highlight_words([wording.status(status)], colour)
        return text
