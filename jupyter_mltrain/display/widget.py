"""The live view as an ipywidgets widget, fed by the kernel instead of the server."""

from __future__ import annotations

import threading
import time
from dataclasses import asdict
from typing import Any

import anywidget
import traitlets

from ..errors import Error
from ..monitor import queries
from ..monitor.live import LiveRun
from ..records.trials import SearchSnapshot
from ..views import chart, static, wording

_REDRAW_SECONDS = 0.2


class RunWidget(anywidget.AnyWidget):
    _esm = static.script("widget")
    view = traitlets.Dict().tag(sync=True)
    problem = traitlets.Dict(default_value=None, allow_none=True).tag(sync=True)
    # A busy kernel answers no request, that for plotly.js included. This is drawn meanwhile.
    picture = traitlets.Unicode().tag(sync=True)

    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self._version = live.version()
        super().__init__(**self._state())
        self.on_msg(self._answer)
        if self.view["finished"] is None:
            threading.Thread(target=self._follow, name=live.name, daemon=True).start()

    def __repr__(self) -> str:
        return str(self._live.drawn()["text/plain"])

    def _state(self) -> dict[str, Any]:
        with self._live.lock:
            view, state = asdict(self._live.view()), self._live.snapshot()
            if isinstance(state, SearchSnapshot):
                return {"view": view, "picture": chart.picture(state)}
            return {"view": view, "picture": chart.url(wording.main_curves(state))}

    def _follow(self) -> None:
        try:
            for _ in self._live.follow():
                if self.comm is None:  # closed
                    return
                version = self._live.version()
                if version != self._version:
                    self._version = version
                    with self.hold_sync():
                        for name, value in self._state().items():
                            setattr(self, name, value)
                    time.sleep(_REDRAW_SECONDS)
        except Error as error:
            self.problem = error.as_json()

    def _answer(self, _: Any, request: dict[str, Any], __: Any) -> None:
        reply: dict[str, Any] = {"id": request.get("id")}
        try:
            live = self._live.part(request["trial"]) if request.get("trial") else self._live
            reply["result"] = _result(live, request["what"], request.get("arguments", {}))
        except Error as error:
            reply["problem"] = error.as_json()
        self.send(reply)


def _result(live: LiveRun, what: str, arguments: dict[str, Any]) -> Any:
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
