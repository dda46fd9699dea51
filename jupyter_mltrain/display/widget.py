"""Shows a run as an ipywidgets widget, which is fed by the kernel instead of the server.

Its state, which a notebook may save, is only a small loader and the run as HTML. A page that shows
it asks for the script and the view, and is then sent what changes. See labextension/src/widget.
"""

from __future__ import annotations

import functools
import json
import threading
import time
import zlib
from dataclasses import asdict
from typing import Any

import anywidget
import traitlets

from ..errors import Error, describe
from ..monitor import queries, step_stopping
from ..monitor.live import LiveRun
from ..views import static
from . import busy_kernel, patches
from .dated import dated_html

_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
_SHORTEST_PAUSE = 0.05
_BYTES_PER_SECOND = 200_000  # a large change is followed by a longer pause
_HEARTBEAT_SECONDS = 2  # a page that hears nothing for long takes the kernel for gone
_HTML_SECONDS = 10


class RunWidget(anywidget.AnyWidget):
    """The live view of a run."""

    _esm = static.script("widget-loader")
    script_id = traitlets.Int().tag(sync=True)
    # Shown until the kernel answers, which a kernel that has gone never does.
    html = traitlets.Unicode().tag(sync=True)
    # If the widget is a cell's own output, the class that marks the HTML form of that output.
    output_class = traitlets.Unicode().tag(sync=True)

    def __init__(self, live: LiveRun, output_class: str = "") -> None:
        self._live = live
        self.front_end: str | None = None  # "jupyter" or "other", once a page has shown the widget
        self._sending = threading.Lock()
        self._sent_view: dict[str, Any] | None = None
        self._revision = 0
        self._problem: dict[str, str] | None = None
        is_final = live.snapshot().status.is_final
        script_id = zlib.crc32(_script().encode())
        super().__init__(script_id=script_id, html=self._html(), output_class=output_class)
        self.on_msg(lambda _widget, request, _buffers: self._receive(request))
        busy_kernel.listen(self.model_id, self._receive)
        if not is_final:
            threading.Thread(target=self._follow, name=live.name, daemon=True).start()

    def __repr__(self) -> str:
        return f"<RunWidget {self._live.name}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """Return the widget with the forms that need no kernel, such as nbconvert takes."""
        forms, metadata = self.reference()
        static_forms = self._live.mime_bundle()
        forms |= {"text/plain": static_forms["text/plain"], "text/html": dated_html(static_forms)}
        return forms, metadata

    def reference(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the form of an output that names this widget, and the metadata for Colab."""
        forms, metadata = super()._repr_mimebundle_() or ({}, {})
        return {_WIDGET_TYPE: forms[_WIDGET_TYPE]}, metadata

    @property
    def covers_its_output(self) -> bool:
        """Tell whether the page shows the widget in the place of its output's HTML form."""
        return bool(self.output_class) and self.front_end == "jupyter"

    def close(self) -> None:
        if self.comm is not None:
            busy_kernel.stop_listening(self.model_id)
            self.layout.close()
        super().close()

    def _html(self) -> str:
        return dated_html(self._live.mime_bundle())

    def _follow(self) -> None:
        """Send each change of the run to the page, until the run ends or the widget is closed."""
        sent_version = None
        sent_at = html_at = time.monotonic()
        try:
            for _ in self._live.follow():
                if self.comm is None:  # closed
                    return
                began = time.monotonic()
                size = 0
                version = self._live.version()
                is_due = version != sent_version or began > sent_at + _HEARTBEAT_SECONDS
                if is_due and self._sent_view is not None:
                    size = self._send_view(whole=False)
                    sent_version, sent_at = version, began
                if began > html_at + _HTML_SECONDS and not self.covers_its_output:
                    self.html, html_at = self._html(), began
                work = time.monotonic() - began  # the notebook's code needs the interpreter too
                time.sleep(max(_SHORTEST_PAUSE, size / _BYTES_PER_SECOND, 2 * work))
            self.html = self._html()
        except Error as error:
            self._problem = error.as_json()
            self.send({"ended_by": self._problem})

    def _send_view(self, *, whole: bool) -> int:
        """Send the view, or what has changed in it, and return the size of that."""
        with self._sending:
            view = asdict(self._live.view())
            patch = patches.between(None if whole else self._sent_view, view)
            self._sent_view = view
            self._revision += 1
            self.send({"revision": self._revision, "patch": patch})
        return len(json.dumps(patch, default=str))

    def _receive(self, request: dict[str, Any]) -> None:
        # Stop can take a minute, and must hold up neither the kernel nor other requests.
        threading.Thread(target=self._answer, args=[request], daemon=True).start()

    def _answer(self, request: dict[str, Any]) -> None:
        reply: dict[str, Any] = {"reply_to": request.get("request")}
        try:
            reply["result"] = self._result_of(request)
        except Error as error:
            reply["problem"] = error.as_json()
        except Exception as error:
            message = f"The kernel could not answer the view: {describe(error)}"
            reply["problem"] = Error("internal-error", message, "Please report it.").as_json()
        self.send(reply)

    def _result_of(self, request: dict[str, Any]) -> Any:
        arguments = request.get("arguments", {})
        match request["what"]:
            case "shown":
                self.front_end = arguments["front_end"]
            case "script":
                return _script()
            case "plotly":
                return static.script("plotly")
            case "follow":
                self._send_view(whole=True)
                if self._problem:
                    self.send({"ended_by": self._problem})
            case what:
                return _carry_out(self._live, request.get("part"), what, arguments)
        return None


@functools.cache
def _script() -> str:
    return static.script("widget")


def _carry_out(run: LiveRun, part: str | None, what: str, arguments: dict[str, Any]) -> Any:
    """Do what the server's route of the same name would, for the run or a trial or step of it."""
    if part and what == "stop" and (step := step_stopping.find_without_run(run.home, part)):
        step_stopping.stop(*step)
        return None
    live = run.part(part) if part else run
    match what:
        case "view":
            return asdict(live.view())
        case "stop":
            live.stop()
            return None
        case "download":
            return queries.download_as_url(live, arguments)
        case _:
            return queries.QUERIES[what](live, arguments)
