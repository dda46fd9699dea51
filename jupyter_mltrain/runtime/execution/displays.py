"""What the chief displays, kept for the cell to show."""

from __future__ import annotations

import base64
import json
import os
import sys
from typing import Any

from .. import events
from ..files import make_folder, write_atomically
from ..job import Job
from ..values.blobs import digest_of

# A widget is a conversation with its kernel, which a replica cannot hold.
_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"


def publish(
    data: dict[str, Any],
    metadata: dict[str, Any] | None = None,
    transient: dict[str, Any] | None = None,
    update: bool = False,
) -> None:
    """Keep a display for the cell, or hand it to the notebook that this process is running."""
    job = Job.current
    if job is None:
        return
    if not job.replica.is_chief and not job.on_display:
        return
    data = {kind: job.masker.data(item) for kind, item in data.items() if kind != _WIDGET_TYPE}
    message = {"data": data, "metadata": metadata, "transient": transient, "update": update}
    content = json.dumps(message, default=_jsonable).encode()
    if job.on_display:
        job.on_display(json.loads(content))
        return
    path = f"displays/{digest_of(content)}.json"
    make_folder(job.results / "displays")
    write_atomically(job.results / path, content)
    job.emit(events.Displayed(path))


def plot_with(backend_module: str) -> None:
    """Make matplotlib draw with the backend in this module."""
    backend = f"module://{backend_module}"
    os.environ["MPLBACKEND"] = backend
    if "matplotlib" in sys.modules:  # Keras imports it
        sys.modules["matplotlib"].rcParams["backend"] = backend


def _jsonable(value: Any) -> Any:
    """Return something that JSON can hold in place of a value that it cannot."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)
