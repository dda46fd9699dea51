"""Hears the messages of our widgets while a cell runs.

A kernel handles its messages in turn, so a click on Stop would wait for the cell that waits for
the run. ipykernel has no public way round that. So we look at each message as its socket delivers
it, take out ours, and leave all others in their order. In a kernel that is built otherwise, ours
wait for their turn as usual.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

from ..capture.sources import current_shell

Listener = Callable[[dict[str, Any]], None]

_listeners: dict[str, Listener] = {}  # by the id of a comm


def listen(comm_id: str, listener: Listener) -> None:
    """Pass a widget's custom messages to `listener`, which must return at once."""
    _listeners[comm_id] = listener
    kernel = _kernel()
    stream: Any = getattr(kernel, "shell_stream", None)
    deliver = getattr(stream, "_recv_callback", None)
    if deliver and getattr(deliver, "func", None) is not _take_or_deliver:
        stream._recv_callback = functools.partial(_take_or_deliver, kernel.session, deliver)


def stop_listening(comm_id: str) -> None:
    _listeners.pop(comm_id, None)


def poll() -> None:
    """Read the socket from a cell that waits. From ipykernel 7 on, a thread reads it anyway."""
    kernel = _kernel()
    stream = getattr(kernel, "shell_stream", None)
    has_thread = getattr(kernel, "shell_channel_thread", None) is not None
    is_in_a_cell = threading.current_thread() is threading.main_thread()
    if _listeners and stream and is_in_a_cell and not has_thread:
        stream.flush()


def _kernel() -> Any:
    return getattr(current_shell(), "kernel", None)


def _take_or_deliver(session: Any, deliver: Callable[[Any], Any], frames: Any) -> Any:
    taken = None
    with contextlib.suppress(Exception):  # the kernel reports what is malformed or badly signed
        taken = _read_if_ours(session, frames)
    if taken is None:
        return deliver(frames)
    listener, content = taken
    return listener(content)


def _read_if_ours(session: Any, frames: Any) -> tuple[Listener, dict[str, Any]] | None:
    _, parts = session.feed_identities(frames, copy=False)
    # A message can be read whole only once. The second time, it counts as a replay.
    outline = session.deserialize(parts, content=False, copy=False)
    if outline["msg_type"] != "comm_msg":
        return None
    content = session.unpack(outline["content"])
    listener = _listeners.get(content["comm_id"])
    if listener is None or content["data"]["method"] != "custom":
        return None
    message = session.deserialize(parts, content=True, copy=False)
    return listener, message["content"]["data"]["content"]
