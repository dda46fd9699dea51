"""The life of one process of a replica: set up, restore the inputs, run the code, report."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import faulthandler
import functools
import importlib
import importlib.util
import os
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import Error, describe
from .. import events, failures, frameworks, objective, spaces, step_inputs
from ..bundle import NOTEBOOK, Bundle, Program
from ..job import Job
from ..launch import RUN_VARIABLE, TRAINING_ROLES, Launch, split_address
from ..values import global_state, pack
from ..values.blobs import Blobs
from ..values.loading import Loading
from . import code, commands, condition, loopback, modules, outputs
from .file_tracker import FileTracker

# A finished process stays for its peers' last messages. It then leaves, so that a peer which
# still waits for it gets an error instead of hanging.
_LINGER_SECONDS = 5.0


def run(launch: Launch, local_rank: int) -> None:
    atexit._clear()  # the warm server's
    faulthandler.enable()
    bundle, blobs = Bundle.read(Path(launch.bundle)), Blobs(Path(launch.blobs))
    program = bundle.load_program(blobs)
    program.overrides.update(spaces.values_of(launch.point))
    job = Job.current = Job(launch, local_rank, program.masker(launch.hidden))
    failure, numbers = None, {}
    try:
        if program.kind == "command":
            failure = commands.Commands(**program.commands).run(job)
        else:
            _prepare_process(job, program)
            numbers = _Task(job, bundle, blobs, program).run()
    except BaseException as error:
        failure = failures.from_exception(error, launch, bundle.labels)
    job.emit(events.CodeFinished(failure, numbers))
    time.sleep(_LINGER_SECONDS)


def _prepare_process(job: Job, program: Program) -> None:
    launch = job.launch
    os.environ[RUN_VARIABLE] = launch.results
    os.environ.update(frameworks.named(launch.config.framework).environment(job))
    if launch.threads:
        for name in frameworks.THREAD_VARIABLES:
            os.environ.setdefault(name, str(launch.threads))
    os.environ.update(program.env)
    os.chdir(launch.workdir)
    sys.path[:] = dict.fromkeys([*launch.import_path, *sys.path])
    if launch.moved_from and program.is_a_file:
        sys.path.insert(0, str(Path(launch.moved_script(program.filename)).parent))
    sys.path_importer_cache.clear()
    sys.argv = program.command_line()
    if launch.loopback_only:
        _, port = split_address(launch.me.addresses[job.local_rank])
        loopback.confine_when_listening(job, port)


def start_shell_early() -> None:
    """In a warm server whose forks all need one. It costs more than an empty trial does."""
    import_shell().create(_main_module())


@functools.cache
def _main_module() -> ModuleType:
    return ModuleType("__main__")


@functools.cache
def import_shell() -> ModuleType:
    name = "shell" if importlib.util.find_spec("IPython") else "plain_shell"
    return importlib.import_module(f"{__package__}.{name}")


class _Task:
    def __init__(self, job: Job, bundle: Bundle, blobs: Blobs, program: Program) -> None:
        self._job, self._bundle, self._blobs, self._program = job, bundle, blobs, program
        self._main = sys.modules["__main__"] = _main_module()
        self._namespace: dict[str, Any] = vars(self._main)
        self._namespace.update(__builtins__=builtins, __package__=program.package)
        if program.kind == "script":
            self._namespace["__file__"] = job.launch.moved_script(program.filename)
        self._inputs: list[dict[int, Any]] = []  # each group's objects, by position
        self._fed: dict[str, Any] = {}  # what earlier steps have left
        self._file_tracker: FileTracker | None = None

    def run(self) -> dict[str, Any]:
        """Return the numbers that the code of a trial has left, as its objective may be one."""
        job, program = self._job, self._program
        modules.install(self._bundle.local_modules, self._blobs, job.launch.moved)
        # Before the shell, or a framework takes us for a prompt and chats on standard output.
        session = frameworks.start_session(job, self._bundle)
        with contextlib.ExitStack() as stack:
            show = (
                stack.enter_context(import_shell().running(self._main))
                if program.interactive
                else None
            )
            with session.restoring():
                self._restore_inputs()
            changes = self._watch_inputs()
            returned = shown = None
            if program.is_step and job.replica.is_chief and not job.launch.moved_from:
                self._file_tracker = FileTracker(self._blobs.folder.parent, job.masker)
            try:
                if program.kind == "function":
                    returned = code.call_function(program, self._namespace, self._fed)
                elif program.kind == NOTEBOOK and show:
                    from .notebook import NotebookRun

                    NotebookRun(job, program, self._namespace, self._bundle.labels).run(show)
                    show = None
                else:
                    shown = code.run_source(program, self._namespace)
            except SystemExit as leaving:
                if leaving.code not in (None, 0):
                    raise
            finally:
                outputs.flush_open_files(self._namespace)
            if show:
                show(shown)
            if job.replica.role in TRAINING_ROLES:
                session.finish()
            if job.replica.is_chief:
                self._store_outputs(returned, changes)
        numbers = self._numbers(returned) if job.launch.objective else {}
        atexit._run_exitfuncs()  # IPython's empties the namespace
        return numbers

    def _numbers(self, returned: dict[str, Any] | None) -> dict[str, Any]:
        if returned is None:
            own = {n: v for n, v in list(self._namespace.items()) if not n.startswith("_")}
            return objective.numbers_in(own)
        numbers = objective.numbers_in(returned)
        if self._job.launch.objective and list(numbers) == ["result"]:  # `return loss`
            return {self._job.launch.objective.metric: numbers["result"]}
        return numbers

    def _restore_inputs(self) -> None:
        state = self._blobs.read(self._bundle.ambient)
        global_state.restore(state, frameworks.value_support())
        global_state.restore_loggers(state, with_files=self._job.replica.is_chief)
        for name in self._bundle.submodules:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        for group in self._bundle.groups:
            values, objects = self._load(group)
            self._namespace.update(values)
            self._inputs.append(objects)
        program = self._program
        self._fed = step_inputs.unpack(self._bundle.parcels, lambda group: self._load(group)[0])
        given = {**program.overrides, **self._fed}
        self._namespace.update({n: v for n, v in given.items() if n not in program.arguments})
        # Rebuilding may have drawn numbers.
        global_state.restore(state, frameworks.value_support())
        if self._bundle.seed_label:
            label = self._bundle.seed_label.format(run=self._job.launch.run)
            global_state.branch(label, frameworks.value_support())

    def _load(self, group: dict[str, Any]) -> tuple[dict[str, Any], dict[int, Any]]:
        context = Loading(self._namespace, in_job=True, cache_suffix=self._job.cache_suffix)
        try:
            return pack.load(group, self._blobs, context)
        except Error:
            raise
        except Exception as error:
            names = ", ".join(f"`{name}`" for name in group["names"])
            raise Error(
                "cannot-restore",
                f"{names} could not be rebuilt here: {describe(error)}",
                "Create it inside the cell, or install the package that it needs.",
            ) from error

    def _watch_inputs(self) -> outputs.Changes:
        bundle, program = self._bundle, self._program
        names = [name for group in bundle.groups for name in group["names"]]
        changes = outputs.Changes(self._namespace, [*dict.fromkeys([*names, *self._fed])])
        if self._job.replica.is_chief and program.kind != "function" and not program.out:
            groups = [group for group in bundle.groups if group["names"][0] not in self._fed]
            whole = (step_input for step_input in bundle.parcels if not step_input["gathers"])
            groups += [g for p in whole for g in p["parts"][0] if g["names"] == [p["name"]]]
            changes.watch(groups)
        return changes

    def _store_outputs(self, returned: dict[str, Any] | None, changes: outputs.Changes) -> None:
        job, program, namespace = self._job, self._program, self._namespace
        source = (returned or {}) if program.kind == "function" else namespace
        if program.gate_of is not None:
            names = []
        elif program.out:
            names = program.out
        elif program.kind == "function":
            names = list(source)
        elif program.kind == NOTEBOOK:
            names = [*changes.changed(), *program.overrides]
        else:
            names = [*changes.changed(), *code.pinned_names(program), *program.assigns]
        for name in names:
            if name not in source and program.out:
                hint = "Check that the chief assigns it."
                job.finding("output-skipped", f"`--out {name}` was never assigned.", hint)
        origins = {
            id(value): (group, position)
            for group, objects in enumerate(self._inputs)
            for position, value in objects.items()
        }
        # From a pod the outputs go whole, as they may be read on a machine that lacks the inputs.
        reusable = set() if job.launch.moved_from else self._bundle.digests()
        blobs = self._blobs.beside(job.results / "outputs", reusable)
        values = {name: source[name] for name in names if name in source}
        if program.is_step:  # the best trial's parameters flow on
            values.update(spaces.values_of(job.launch.point))
        deleted = [] if program.out else changes.deleted()
        of_step = self._about_the_step(blobs) if program.is_step else None
        outputs.store(job, values, deleted, namespace, origins, blobs, of_step)

    def _about_the_step(self, blobs: Blobs) -> dict[str, Any]:
        program, namespace = self._program, self._namespace
        given = [*namespace.values(), *program.overrides.values(), *self._fed.values()]
        about = (
            self._file_tracker.account(program.source, given)
            if self._file_tracker
            else {"files": {}}
        )
        if program.gate_of is not None:
            about["answer"] = condition.answer(program.gate_of, namespace, blobs, self._job.masker)
        return about
