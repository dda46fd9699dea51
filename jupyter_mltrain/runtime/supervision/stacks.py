"""Puts a worker's stacks into words, and tells from them where it waits and what for."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ..bundle import Program
from ..events import Awaited, Wait
from ..frameworks import waits
from ..values.functions import register_source
from .stack_probe import MAIN_THREAD, Answer, Frame, Thread

_OWN_FOLDER = f"{Path(__file__).parents[2]}/"
_STANDARD_LIBRARY = f"{Path(os.__file__).parent}/"
_LIBRARY_PATHS = ("/site-packages/", "/dist-packages/", "/__autograph_generated_file")
_LONGEST_SOURCE = 160
_MOST_OTHER_THREADS = 2  # that a finding names


class StackReader:
    """Knows the names of a job's cells, and which text has to be masked."""

    def __init__(self, program: Program, labels: dict[str, str], mask: Callable[[str], str]):
        self._program = program
        self._labels = labels
        self._mask = mask

    def text(self, answer: Answer) -> str:
        """Return the stacks as a traceback shows them. Threads with the same stack share one."""
        if not answer.threads:
            return _why_silent(answer)
        names_by_stack: dict[tuple[Frame, ...], list[str]] = {}
        for thread in _shown_threads(answer):
            names_by_stack.setdefault(tuple(thread.frames), []).append(thread.name)
        parts = ["C code holds the interpreter's lock."] if answer.holds_lock else []
        for frames, names in names_by_stack.items():
            lines = [f"{_heading(names)} (most recent call last):"]
            for frame in frames:
                lines.append(f"  {self._location(frame)}, in {frame.function}")
                if source := self._source(frame):
                    lines.append(f"    {source}")
            parts.append("\n".join(lines))
        return self._mask("\n\n".join(parts))

    def wait(self, name: str, answer: Answer) -> Wait:
        """Return where a worker that does nothing is waiting, and what for."""
        if not answer.threads:
            place = (
                "where a signal has stopped it" if answer.is_stopped else "and does not say where"
            )
            return Wait(name, place)
        threads = _shown_threads(answer)
        main, *others = threads
        in_users_code = [thread for thread in others if _users_frame(thread)]
        place = f"at {self._place(main)}"
        if answer.holds_lock:
            place += ", in C code"
        other_places = list(dict.fromkeys(map(self._place, in_users_code)))
        for other_place in other_places[:_MOST_OTHER_THREADS]:
            place += f", and in another thread at {other_place}"
        if any(_has_called(thread, waits.EXCHANGES) for thread in answer.threads):
            awaited = Awaited.PEERS
        elif _has_called(main, waits.STEPS) and not in_users_code:
            awaited = Awaited.STEP
        else:
            awaited = Awaited.OTHER
        return Wait(name, self._mask(place), awaited)

    def _place(self, thread: Thread) -> str:
        """Return a thread's innermost line of the user's code, or else its innermost line."""
        frame = _users_frame(thread) or thread.frames[-1]
        source = self._source(frame)
        if len(source) > _LONGEST_SOURCE:
            source = f"{source[:_LONGEST_SOURCE]}…"
        location = self._location(frame)
        if location.startswith(("A ", "An ", "The ")):  # it goes inside a sentence
            location = location[0].lower() + location[1:]
        return f"{location}: `{source}`" if source else location

    def _location(self, frame: Frame) -> str:
        unlabelled = "A cell" if _is_cell(frame) else f'File "{frame.filename}"'
        return f"{self._labels.get(frame.filename) or unlabelled}, line {frame.line}"

    def _source(self, frame: Frame) -> str:
        if frame.filename == self._program.filename:
            register_source(frame.filename, self._program.source)
        source = frame.source or linecache.getline(frame.filename, frame.line).strip()
        return self._mask(source)  # before it is shortened, which could cut a secret in two


def _why_silent(answer: Answer) -> str:
    if answer.has_ended:
        return "Its process has ended."
    if answer.is_stopped:
        return "Its process has been stopped by a signal or a debugger."
    return "Its process does not answer. It may be waiting for a disk or a driver."


def _heading(names: list[str]) -> str:
    if len(names) > 1:
        return f"{len(names)} threads"
    if names[0] == MAIN_THREAD:
        return "The main thread"
    return f"Thread {names[0]}" if names[0] else "A thread"


def _shown_threads(answer: Answer) -> list[Thread]:
    """Return the main thread first, and leave out what only serves to run the code."""
    threads = [thread for thread in answer.threads if thread.frames]
    main, *others = sorted(threads, key=lambda thread: thread.name != MAIN_THREAD)
    shown = [main, *(thread for thread in others if not _is_our_thread(thread))]
    return [_from_users_code(thread) for thread in shown]


def _is_our_thread(thread: Thread) -> bool:
    frames = [frame for frame in thread.frames if not _is_standard(frame)]
    return bool(frames) and all(map(_is_ours, frames))


def _from_users_code(thread: Thread) -> Thread:
    start = next((at for at, frame in enumerate(thread.frames) if _is_users(frame)), 0)
    return thread._replace(frames=thread.frames[start:])


def _users_frame(thread: Thread) -> Frame | None:
    return next(filter(_is_users, reversed(thread.frames)), None)


def _has_called(thread: Thread, paths: Iterable[str]) -> bool:
    """Tell whether a thread is in one of these files, since it last left the user's code."""
    for frame in reversed(thread.frames):
        if _is_users(frame):
            break
        if any(path in frame.filename for path in paths):
            return True
    return False


def _is_cell(frame: Frame) -> bool:
    return frame.filename.startswith("<cell ")


def _is_ours(frame: Frame) -> bool:
    # The second is the entry point of the zip file in which a pod gets the runtime.
    return frame.filename.startswith(_OWN_FOLDER) or frame.filename.endswith(".zip/__main__.py")


def _is_users(frame: Frame) -> bool:
    """Tell whether a frame is in a cell, or in a file that is no part of an installed library."""
    if frame.filename.startswith("<"):
        return _is_cell(frame)
    return not (_is_ours(frame) or _is_standard(frame) or _is_installed(frame))


def _is_installed(frame: Frame) -> bool:
    return any(path in frame.filename for path in _LIBRARY_PATHS)


def _is_standard(frame: Frame) -> bool:
    return frame.filename.startswith((_STANDARD_LIBRARY, "<frozen ")) and not _is_installed(frame)
