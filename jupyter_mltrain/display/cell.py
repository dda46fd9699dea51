"""Shows a run in the output of a notebook's cell."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from typing import Any

from ..capture.kernel import is_headless
from ..errors import Error
from ..monitor.live import LiveRun
from ..records.snapshot import Snapshot
from ..runtime import events
from ..runtime.events import Event
from ..views import data

REDRAW_SECONDS = 0.5

_CLOCK_SECONDS = 5
_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"

_first_run_of_job: dict[str, str] = {}  # in this kernel


class CellView:
    """One output in four forms. Each front end takes the best that it knows."""

    def __init__(self, run: LiveRun, shell: Any) -> None:
        from IPython.display import DisplayHandle

        self._run = run
        self._publisher = shell.display_pub
        self._handle = DisplayHandle()
        self._is_final = run.snapshot().status.is_final
        self._is_headless = is_headless()
        self._widget: Any = None
        if not (self._is_final or self._is_headless):
            from .widget import RunWidget

            self._widget = RunWidget(run)
        self._drawn_version = self._version()
        self._forms = self._draw()
        self._handle.display(self._forms, raw=True)

    def redraw(self, snapshot: Snapshot) -> None:
        """Update the output, if anything has changed."""
        self._is_final = snapshot.status.is_final
        version = self._version()
        if version == self._drawn_version:
            return
        self._forms = self._draw()
        self._drawn_version = version
        self._handle.update(self._forms, raw=True)
        if self._is_final and self._widget:
            self._widget.close()

    def replay(self, source: LiveRun, event: Event) -> None:
        """Print, clear or display in the cell, as the code of `source` did."""
        if isinstance(event, events.Printed):
            sys.stdout.write(event.text)
            return
        sys.stdout.flush()
        if isinstance(event, events.OutputCleared):
            self._publisher.clear_output(wait=True)
            self._handle.display(self._forms, raw=True)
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
        return self._is_final, self._run.version(), time.monotonic() // _CLOCK_SECONDS

    def _draw(self) -> dict[str, Any]:
        """Return the forms of the output, by MIME type."""
        forms = self._run.mime_bundle()
        if self._is_headless:
            with self._run.lock:
                forms |= data.scrap(self._scrap_name(), self._run.snapshot())
        # A widget dies with its kernel, so the output that is saved has none.
        if self._widget and not self._is_final:
            forms[_WIDGET_TYPE] = {
                "version_major": 2,
                "version_minor": 0,
                "model_id": self._widget.model_id,
            }
        return forms

    def _scrap_name(self) -> str:
        """Return the job's name for its first run in this kernel, and the run's for later ones."""
        job = self._run.record.job
        first_run = _first_run_of_job.setdefault(job, self._run.name)
        return job if first_run == self._run.name else self._run.name
