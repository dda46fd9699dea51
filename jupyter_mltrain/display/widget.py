"""Shows a run as an ipywidgets widget, which is fed by the kernel instead of the server."""

from __future__ import annotations

import threading
import time
from dataclasses import asdict
from typing import Any

import anywidget
import traitlets

from ..errors import Error
from ..monitor import queries, step_stopping
from ..monitor.live import LiveRun
from ..records.trials import SearchSnapshot
from ..views import chart, static, wording

_REDRAW_SECONDS = 0.2


class RunWidget(anywidget.AnyWidget):
    """The live view of a run. labextension/src/widget.tsx is its front end."""

    _esm = static.script("widget")
    view = traitlets.Dict().tag(sync=True)
    problem = traitlets.Dict(default_value=None, allow_none=True).tag(sync=True)
    # A busy kernel answers no request, that for plotly.js included. This is drawn meanwhile.
    picture = traitlets.Unicode().tag(sync=True)

    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self._version = live.version()
        super().__init__(**self._read_view())
        self.on_msg(self._answer)
        if self.view["finished"] is None:
            threading.Thread(target=self._follow, name=live.name, daemon=True).start()

    def __repr__(self) -> str:
        return str(self._live.mime_bundle()["text/plain"])

    def _read_view(self) -> dict[str, Any]:
        with self._live.lock:
            view = asdict(self._live.view())
            state = self._live.snapshot()
            if isinstance(state, SearchSnapshot):
                picture = chart.main_search_plot(state)
            else:
                picture = chart.url(wording.main_curves(state))
        return {"view": view, "picture": picture}

    def _follow(self) -> None:
        """Send each change of the run to the page, until the run ends or the widget is closed."""
        try:
            for _ in self._live.follow():
                if self.comm is None:  # closed
                    return
                version = self._live.version()
                if version != self._version:
                    self._version = version
                    with self.hold_sync():
                        for name, value in self._read_view().items():
                            setattr(self, name, value)
                    time.sleep(_REDRAW_SECONDS)
        except Error as error:
            self.problem = error.as_json()

    def _answer(self, widget: Any, request: dict[str, Any], buffers: Any) -> None:
        """Reply to a request from the page, about the run or about one of its trials or steps."""
        reply: dict[str, Any] = {"id": request.get("id")}
        try:
            reply["result"] = self._result_of(request)
        except Error as error:
            reply["problem"] = error.as_json()
        self.send(reply)

    def _result_of(self, request: dict[str, Any]) -> Any:
        part = request.get("trial")
        if part and request["what"] == "stop":
            step = step_stopping.find_without_run(self._live.home, part)
            if step:
                step_stopping.stop(*step)
                return None
        live = self._live.part(part) if part else self._live
        return _carry_out(live, request["what"], request.get("arguments", {}))


def _carry_out(live: LiveRun, what: str, arguments: dict[str, Any]) -> Any:
    """Do what the server's route of the same name would, and return the result."""
    match what:
        case "plotly":
            return static.script("plotly")
        case "view":
            return asdict(live.view())
        case "stop":
            live.stop()
            return None
        case "download":
            return queries.download_as_url(live, arguments)
        case _:
            return queries.QUERIES[what](live, arguments)
