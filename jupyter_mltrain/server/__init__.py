"""The Jupyter Server extension serves the routes under `mltrain/api/v1/`. See docs/server.md."""

from __future__ import annotations

from typing import Any

from jupyter_server.utils import url_path_join

from ..monitor.queries import QUERIES
from . import clock, handlers, notebooks, push, renames, resume, submarine, table, tensorboard
from .base import PREFIX
from .service import Service

_RUN = r"runs/([^/]+)"
_ROUTES = (
    ("runs", handlers.Runs),
    (_RUN, handlers.OneRun),
    (rf"{_RUN}/({'|'.join(QUERIES)})", handlers.Query),
    (rf"{_RUN}/stop", handlers.Stop),
    (rf"{_RUN}/clone", handlers.Clone),
    (rf"{_RUN}/resume", resume.Resume),
    (rf"{_RUN}/compared", table.Compared),
    (rf"{_RUN}/notebook", renames.NotebookOfRun),
    (rf"{_RUN}/download", handlers.Download),
    (rf"{_RUN}/tensorboard(/.*)?", tensorboard.Proxy),
    ("table", table.Table),
    ("tag", table.Tag),
    ("delete", table.Delete),
    ("schedules", handlers.Schedules),
    ("schedules/([^/]+)", handlers.OneSchedule),
    ("schedules/([^/]+)/(pause|resume)", handlers.PauseOrResume),
    ("notebook", notebooks.Notebook),
    ("notebook/form", notebooks.FormOfDraft),
    ("doctor", handlers.Doctor),
    ("jobs/logs(?:/([^/]+))?/?", submarine.JobLogs),
    ("jobs(?:/([^/]+))?/?", submarine.Jobs),
    ("experiment/logs(?:/([^/]+))?/?", submarine.ExperimentLogs),
    ("experiment(?:/([^/]+))?/?", submarine.Experiments),
    (r"plotly\.js", handlers.Plotly),
    ("watch", push.Watch),
    (".*", handlers.Unknown),
)


def _load_jupyter_server_extension(app: Any) -> None:
    """Add the routes and start the clock of the schedules. Jupyter calls this."""
    service = Service(app.root_dir)
    app.web_app.settings["mltrain"] = service
    renames.listen(app, service)
    clock.start(service.home, app.log)
    app.web_app.settings["mltrain_boards"] = tensorboard.Boards()
    prefix = url_path_join(app.base_url, PREFIX)
    app.web_app.add_handlers(".*$", [(f"{prefix}/{path}", handler) for path, handler in _ROUTES])
