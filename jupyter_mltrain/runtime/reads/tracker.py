"""Follows a worker from within, and makes its report.

The kernel tells the watcher of its files and sockets. What Python alone knows is noted here: who
starts a program, which listings are those of imports, and what is read from the environment.
"""

from __future__ import annotations

import collections
import contextlib
import os
import stat
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import frameworks
from ..bundle import NOTEBOOK, Program
from ..job import Job
from ..values import global_state
from . import named_files, packages, places, report
from .accesses import Accesses, normal
from .environment import EnvironmentReads
from .report import Report
from .watcher import Watch

_LISTS = ("os.listdir", "os.scandir")
_STARTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.forkpty")
# The user's code starts a program through these, and not through a library that uses one.
_LAUNCHERS = ("subprocess", "os", "pty", "asyncio", "IPython", "pexpect", "ptyprocess")


class Tracker:
    """Notes what this process and its children read, from now until `finish`."""

    def __init__(self, job: Job, program: Program, watch: Watch) -> None:
        self._job = job
        self._program = program
        self._watch = watch
        self._own = report.new_account(job.launch)  # all of it, if the kernel does not watch
        self._import_listings: collections.Counter[str] = collections.Counter()
        self._modules: set[str] = set()
        self._has_forked = False
        self._has_stopped = False  # an audit hook cannot be removed
        self._random_states: dict[str, str] = {}
        self._default_settings: dict[str, str] = {}
        self._environment: EnvironmentReads | None = None
        self._report: Report | None = None
        self._why_unwatched = watch.why_not
        if not watch.why_not:
            watch.begin()
        if program.is_step or self._why_unwatched:  # it slows every `id` and `exec` a little
            sys.addaudithook(self._on_audit_event)
        if program.is_step:
            self._environment = EnvironmentReads()
            sys.meta_path.insert(0, self)

    def begin_restoring(self) -> None:
        """Note the frameworks' settings, before they get the notebook's."""
        if self._program.is_step:
            self._default_settings = global_state.framework_settings(frameworks.value_support())

    def begin_code(self) -> None:
        """Note the generators as the code gets them."""
        if self._program.is_step:
            self._random_states = global_state.random_states(frameworks.value_support())

    def finish(self, code: str, held_values: Callable[[], list[Any]]) -> Report:
        """Stop, store the report, and return it. `code` is all the source that has run."""
        if self._report is None:
            self._has_stopped = True
            self._report = self._make_report(code, held_values)
            job = self._job
            launch = job.launch
            with contextlib.suppress(OSError):  # without a report, a step runs again
                report.store(
                    self._report, launch, job.local_rank, launch.attempt, job.masker, job.emit
                )
                self._watch.confirm_report()
        return self._report

    def _make_report(self, code: str, held_values: Callable[[], list[Any]]) -> Report:
        accesses = self._collect(held_values)
        searched = {*self._import_listings, *packages.import_folders(sys.path)}
        for folder, count in self._import_listings.items():
            if accesses.listings[folder] <= count:
                accesses.listed.pop(folder, None)
        if not self._environment:  # without the hook, any folder with modules may be an import's
            for folder in searched.union(packages.import_folders(sys.path_importer_cache)):
                accesses.listed.pop(folder, None)
        made = report.make(accesses, self._job.launch)
        made.is_watched = not self._why_unwatched
        if not self._environment:
            made.seen.clear()
            made.installations.clear()
            return made

        self._environment.reads_any |= self._has_forked or bool(accesses.programs)
        self._environment.add_to(made, code)
        made.default_settings = global_state.default_settings() | self._default_settings
        made.draws = self._has_forked or global_state.may_have_drawn(
            self._random_states, frameworks.value_support()
        )
        if not made.is_from_a_pod:
            made.modules = sorted(self._modules)
            for folder in sorted(searched) if made.modules else ():
                made.searched[folder] = packages.importable(folder, made.modules)
        return made

    def _collect(self, held_values: Callable[[], list[Any]]) -> Accesses:
        """Return the whole account, from the watcher or else from what Python has seen."""
        if self._why_unwatched:
            self._own.doubt(self._why_unwatched)
            with contextlib.suppress(OSError, SyntaxError, ValueError):  # its folder may have gone
                source = "" if self._program.kind == NOTEBOOK else self._program.source
                values = [*held_values(), *self._program.argv[1:]]
                named_files.add(self._own, named_files.texts_in(source, values))
            return self._own
        accesses = self._watch.collect()
        accesses.doubts[:0] = self._own.doubts
        self._report_lost_privileges(accesses)
        return accesses

    def _report_lost_privileges(self, accesses: Accesses) -> None:
        for path in sorted(accesses.programs) if os.geteuid() else ():
            with contextlib.suppress(OSError):
                if os.stat(path).st_mode & (stat.S_ISUID | stat.S_ISGID):
                    self._job.finding(
                        "privileges-withheld",
                        f"{path} ran without its privileges, as the job's reads are watched.",
                        "If it has failed for that, give the job `--no-watch`.",
                    )

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        """Note a module that is looked for, and leave it to the other finders."""
        self._modules.add(fullname.rpartition(".")[2])

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        handler = _HANDLERS.get(event)
        if handler and not self._has_stopped:
            with contextlib.suppress(OSError, ValueError):  # such as a folder that has gone
                handler(self, arguments, sys._getframe().f_back)

    def _on_open(self, arguments: tuple[Any, ...], _: FrameType | None) -> None:
        path, _mode, flags = arguments
        if self._why_unwatched and not isinstance(path, int):
            self._own.open(_absolute(path), flags)

    def _on_rename(self, arguments: tuple[Any, ...], _: FrameType | None) -> None:
        if self._why_unwatched:
            self._own.rename(_absolute(arguments[0]), _absolute(arguments[1]))

    def _on_listing(self, arguments: tuple[Any, ...], caller: FrameType | None) -> None:
        if isinstance(arguments[0], int) or _module_of(caller).startswith(__package__):
            return
        folder = _absolute(arguments[0] or ".")
        if _module_of(caller).startswith(("importlib", "_frozen_importlib")):
            self._import_listings[folder] += 1
        if self._why_unwatched:
            self._own.open(folder, os.O_RDONLY)

    def _on_fork(self, _: tuple[Any, ...], __: FrameType | None) -> None:
        self._has_forked = True

    def _on_program(self, _: tuple[Any, ...], caller: FrameType | None) -> None:
        """Doubt a program that the user's code starts. That of a library is followed."""
        self._has_forked = True
        while caller and _module_of(caller).partition(".")[0] in _LAUNCHERS:
            caller = caller.f_back
        if not caller or places.is_own_code(caller.f_code.co_filename):
            self._own.doubt("it starts a program")

    def _on_bind(self, _: tuple[Any, ...], caller: FrameType | None) -> None:
        while caller and _module_of(caller).startswith(("socket", "http.", "asyncio")):
            caller = caller.f_back
        if caller and places.is_own_code(caller.f_code.co_filename):
            self._own.doubt("it opens a socket")


_HANDLERS = {
    "open": Tracker._on_open,
    "os.rename": Tracker._on_rename,
    "os.fork": Tracker._on_fork,
    "socket.bind": Tracker._on_bind,
    **dict.fromkeys(_LISTS, Tracker._on_listing),
    **dict.fromkeys(_STARTS, Tracker._on_program),
}


def _absolute(path: Any) -> str:
    text = os.fsdecode(path)
    return normal(text if text.startswith("/") else os.path.join(os.getcwd(), text))


def _module_of(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")) if frame else ""
