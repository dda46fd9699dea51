"""An IPython shell in the replica, so that magics, `display` and plots work as in the kernel."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .. import events
from ..job import Job
from . import displays


class _Publisher(DisplayPublisher):
    """Sends what the code displays to the job."""

    def publish(
        self,
        data: dict[str, Any],
        metadata: dict[str, Any] | None = None,
        *_: Any,
        transient: dict[str, Any] | None = None,
        update: bool = False,
        **__: Any,
    ) -> None:
        displays.publish(data, metadata, transient, update)

    def clear_output(self, wait: bool = False) -> None:
        job = Job.current
        if job is None:
            return
        if job.on_display:
            job.on_display(None)
        elif job.replica.is_chief:
            job.emit(events.OutputCleared())


class _Shell(InteractiveShell):
    """A shell with no prompt."""

    def enable_gui(self, gui: Any = None) -> None:
        """Do nothing: `%matplotlib inline` asks, but there is no event loop to join."""

    def init_virtualenv(self) -> None:
        """Do nothing: the import path is the notebook's already."""

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """Raise the error: some magics show it and carry on, but a job has to fail."""
        error = sys.exc_info()[1]
        if error:
            raise error


def create(main: ModuleType) -> InteractiveShell:
    """Return the process's shell. A warm server may have made it already, for the same module."""
    config = Config({"HistoryManager": {"enabled": False}})
    return _Shell.instance(config=config, user_module=main, display_pub_class=_Publisher)


@contextlib.contextmanager
def running(main: ModuleType) -> Iterator[Callable[[Any], None]]:
    """Set up the shell, and give the function that shows the cell's result."""
    displays.plot_with("matplotlib_inline.backend_inline")
    shell = create(main)
    with shell.builtin_trap:
        yield functools.partial(_show_result, shell)


def _show_result(shell: InteractiveShell, value: Any) -> None:
    """Show the last expression and then any open figures, as a kernel does when a cell ends."""
    if value is not None:
        data, metadata = shell.display_formatter.format(value)  # type: ignore[union-attr]
        if data:
            shell.display_pub.publish(data, metadata)
    shell.events.trigger("post_execute")
