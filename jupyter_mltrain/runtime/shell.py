"""An IPython shell in the replica, so that magics, `display` and plots work as in the kernel."""

from __future__ import annotations

import base64
import contextlib
import json
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .files import make_folder, write_atomically
from .job import Job
from .values.blobs import digest_of

INLINE_BACKEND = "module://matplotlib_inline.backend_inline"

# A widget is a conversation with its kernel, which a replica cannot hold.
_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"


class _Publisher(DisplayPublisher):
    def publish(
        self,
        data: dict[str, Any],
        metadata: dict[str, Any] | None = None,
        *_: Any,
        transient: dict[str, Any] | None = None,
        update: bool = False,
        **__: Any,
    ) -> None:
        job = Job.current
        if not (job and job.replica.is_chief):
            return
        data = {kind: job.masker.data(item) for kind, item in data.items() if kind != _WIDGET_TYPE}
        message = {"data": data, "metadata": metadata, "transient": transient, "update": update}
        content = json.dumps(message, default=_jsonable).encode()
        path = f"displays/{digest_of(content)}.json"
        make_folder(job.results / "displays")
        write_atomically(job.results / path, content)
        job.emit("display", path=path)

    def clear_output(self, wait: bool = False) -> None:
        if Job.current and Job.current.replica.is_chief:
            Job.current.emit("clear")


def _jsonable(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)


class _Shell(InteractiveShell):
    def enable_gui(self, gui: Any = None) -> None:
        """There is no event loop to join; `%matplotlib inline` still asks."""

    def init_virtualenv(self) -> None:
        """The import path is the notebook's already."""

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """Some magics show an error and carry on; a job has to fail."""
        error = sys.exc_info()[1]
        if error:
            raise error


@contextlib.contextmanager
def running(main: ModuleType) -> Iterator[InteractiveShell]:
    config = Config({"HistoryManager": {"enabled": False}})
    shell = _Shell.instance(config=config, user_module=main, display_pub_class=_Publisher)
    if "matplotlib" in sys.modules:  # imported before MPLBACKEND was set
        sys.modules["matplotlib"].rcParams["backend"] = INLINE_BACKEND
    with shell.builtin_trap:
        yield shell


def show_result(shell: InteractiveShell, value: Any) -> None:
    """What a kernel does when a cell ends: show the last expression, then any open figures."""
    if value is not None:
        data, metadata = shell.display_formatter.format(value)  # type: ignore[union-attr]
        if data:
            shell.display_pub.publish(data, metadata)
    shell.events.trigger("post_execute")
