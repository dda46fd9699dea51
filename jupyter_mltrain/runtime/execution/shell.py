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
        if Job.current and Job.current.on_display:
            Job.current.on_display(None)
        elif Job.current and Job.current.replica.is_chief:
            Job.current.emit(events.OutputCleared())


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


def create(main: ModuleType) -> InteractiveShell:
    """Unless a warm server has done it already, for the same module."""
    config = Config({"HistoryManager": {"enabled": False}})
    return _Shell.instance(config=config, user_module=main, display_pub_class=_Publisher)


@contextlib.contextmanager
def running(main: ModuleType) -> Iterator[Callable[[Any], None]]:
    """Gives the function that shows the cell's result."""
    displays.plot_with("matplotlib_inline.backend_inline")
    shell = create(main)
    with shell.builtin_trap:
        yield functools.partial(_show_result, shell)


def _show_result(shell: InteractiveShell, value: Any) -> None:
    """What a kernel does when a cell ends: show the last expression, then any open figures."""
    if value is not None:
        data, metadata = shell.display_formatter.format(value)  # type: ignore[union-attr]
        if data:
            shell.display_pub.publish(data, metadata)
    shell.events.trigger("post_execute")
