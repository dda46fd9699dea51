"""Shows a run in the output of a notebook's cell."""

from __future__ import annotations

import collections
import contextlib
import json
import math
import secrets
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from ..capture.kernel import is_headless
from ..errors import Error
from ..monitor.live import LiveRun
from ..records.snapshot import Snapshot
from ..runtime import events
from ..runtime.events import Event
from ..views import data
from .dated import dated_html

if TYPE_CHECKING:
    from .widget import RunWidget

REDRAW_SECONDS = 0.5

_CLOCK_SECONDS = 5
_KEPT_WIDGETS = 20  # of runs that have ended, as each holds its run in the kernel's memory
# While a page shows the widget, the other forms are only there to be saved.
_SAVED_BYTES_PER_SECOND = 10_000
_RENDER_AGAIN_SECONDS = 30

_first_run_of_job: dict[str, str] = {}  # in this kernel
_ended_with_widgets: collections.deque[CellView] = collections.deque()


class CellView:
    """One output in four forms. Each front end takes the best that it knows.

    A saved output that names a widget says "model not found" in JupyterLab, once the kernel has
    gone. So there the output drops that form as soon as the page has the widget, and the widget
    covers the HTML form instead. VS Code falls back to HTML by itself, and Colab saves widgets.
    """

    def __init__(self, run: LiveRun, shell: Any) -> None:
        from IPython.display import DisplayHandle

        self._run = run
        self._publisher = shell.display_pub
        self._handle = DisplayHandle()
        self._is_final = run.snapshot().status.is_final
        self._is_headless = is_headless()
        self._widget: RunWidget | None = None
        if not (self._is_final or self._is_headless):
            from . import widget

            self._widget = widget.RunWidget(run, f"mltrain-output-{secrets.token_hex(6)}")
        self._draw()
        self._handle.display(self._forms, metadata=self._metadata, raw=True)

    def redraw(self, snapshot: Snapshot) -> None:
        """Update the output, if anything has changed."""
        if self._is_final:
            return
        self._is_final = snapshot.status.is_final
        is_due = time.monotonic() >= self._due_at and self._version() != self._drawn_version
        if not (self._is_final or is_due or self._front_end() != self._drawn_for):
            return
        if self._is_final and self._front_end() is None:
            self._drop_widget()
            return
        self._update()
        if self._is_final:
            _ended_with_widgets.append(self)
            if len(_ended_with_widgets) > _KEPT_WIDGETS:
                with contextlib.suppress(Error):  # its run has been deleted
                    _ended_with_widgets.popleft()._drop_widget()

    def replay(self, source: LiveRun, event: Event) -> None:
        """Print, clear or display in the cell, as the code of `source` did."""
        if isinstance(event, events.Printed):
            sys.stdout.write(event.text)
            return
        sys.stdout.flush()
        if isinstance(event, events.OutputCleared):
            self._publisher.clear_output(wait=True)
            self._handle.display(self._forms, metadata=self._metadata, raw=True)
        elif isinstance(event, events.Displayed) and self._run.trusted:  # it can hold scripts
            self._publisher.publish(**source.display_of(event))

    def close(self) -> None:
        """Leave the output to a thread, if the run goes on."""
        if not self._is_final:
            threading.Thread(target=self._follow, name=self._run.name, daemon=True).start()

    def _follow(self) -> None:
        # Updates find their own output. Anything printed here would land in another cell.
        with contextlib.suppress(Error):
            for snapshot in self._run.follow():
                self.redraw(snapshot)
                time.sleep(REDRAW_SECONDS)

    def _version(self) -> tuple[Any, ...]:
        # The static forms show the time, which moves on when nothing else does.
        return self._run.version(), time.monotonic() // _CLOCK_SECONDS

    def _front_end(self) -> str | None:
        return self._widget.front_end if self._widget else None

    def _drop_widget(self) -> None:
        widget, self._widget = self._widget, None
        try:
            self._update()
        finally:
            if widget:
                widget.close()

    def _update(self) -> None:
        self._draw()
        self._handle.update(self._forms, metadata=self._metadata, raw=True)

    def _draw(self) -> None:
        """Make the forms of the output, by MIME type, and decide when to make them again."""
        self._drawn_version = self._version()
        self._drawn_for = self._front_end()
        forms = self._run.mime_bundle()
        forms["text/html"] = dated_html(forms)
        self._metadata: dict[str, Any] = {}
        if self._is_headless:
            with self._run.lock:
                forms |= data.scrap(self._scrap_name(), self._run.snapshot())
        if self._widget and self._drawn_for == "jupyter":
            marker = self._widget.output_class
            forms["text/html"] = f'<div class="{marker}">{forms["text/html"]}</div>'
        elif self._widget:
            reference, self._metadata = self._widget.reference()
            forms |= reference
        self._forms = forms
        self._due_at = time.monotonic() + self._pause()

    def _pause(self) -> float:
        """Return the seconds that must pass before the output is updated again."""
        if self._drawn_for is None:
            return 0
        if self._drawn_for == "jupyter":
            return len(json.dumps(self._forms)) / _SAVED_BYTES_PER_SECOND
        # Each update has the widget rendered again, and Colab may give it a new frame for that.
        return math.inf if "google.colab" in sys.modules else _RENDER_AGAIN_SECONDS

    def _scrap_name(self) -> str:
        """Return the job's name for its first run in this kernel, and the run's for later ones."""
        job = self._run.record.job
        first_run = _first_run_of_job.setdefault(job, self._run.name)
        return job if first_run == self._run.name else self._run.name
