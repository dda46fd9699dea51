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
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from ...errors import Error, describe
from .. import events, failures, frameworks, overrides, proxies, resumed, spaces, step_inputs
from ..bundle import NOTEBOOK, Bundle, Program
from ..files import write_json
from ..job import Job
from ..launch import RUN_VARIABLE, TRAINING_ROLES, Launch, split_address
from ..objective import Objective, numbers_in
from ..reads.named_files import texts_in
from ..reads.report import Report
from ..reads.tracker import Tracker
from ..reads.watcher import Watch
from ..values import global_state, library_settings, pack
from ..values.blobs import Blobs
from ..values.loading import Loading
from ..values.module_state import Fate
from . import code, commands, concurrency, condition, loopback, modules, outputs, requirements
from .changes import Changes
from .item_changes import ItemChanges
from .summaries import summary
from .trial_files.separation import Separation

# A finished process stays for its peers' last messages. It then leaves, so that a peer which
# still waits for it gets an error instead of hanging.
_LINGER_SECONDS = 5.0


def run(launch: Launch, local_rank: int, watch: Watch, requests: int | None = None) -> None:
    """Run the job's program in this process, and tell the supervisor how it has ended.

    The chief is asked through the descriptor `requests` to store what it has, if the job ends.
    """
    concurrency.reset_exit_handlers()
    faulthandler.enable()
    bundle = Bundle.read(Path(launch.bundle))
    blobs = Blobs(Path(launch.blobs))
    program = bundle.load_program(blobs)
    program.overrides.update(spaces.values_of(launch.point))
    job = Job(launch, local_rank, program.masker(launch.hidden))
    Job.current = job
    worker = None
    try:
        if program.kind == "command":
            finished = events.CodeFinished(commands.Commands(**program.commands).run(job), {})
        else:
            _prepare_process(job, program)
            if inheritance := resumed.find(bundle.resumed, launch.point):
                job.inherit(inheritance, blobs)
            worker = _Worker(job, bundle, blobs, program, watch)
            if requests is not None:
                job.interruption.listen(requests, worker.store_when_halted, job.emit_at_once)
            finished = events.CodeFinished(None, worker.run())
    except BaseException as error:
        job.interruption.cancel()
        failure = failures.from_exception(error, launch, bundle.labels, program.left_behind)
        job.emit(events.CodeFinished(failure, {}))  # first, so that nothing can hide it
        if worker:
            worker.report_reads()
        is_last_attempt = failure.is_final or launch.attempt >= launch.config.retries
        is_keeper = job.replica.is_chief and outputs.keeps_partial_outputs(launch, program)
        if is_last_attempt and is_keeper:
            if worker:
                frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
                worker.store_partial_outputs(frames)
            return  # the job ends when this process does
    else:
        job.emit(finished)
    time.sleep(_LINGER_SECONDS)


def _prepare_process(job: Job, program: Program) -> None:
    """Set the variables, the folder, the import path and the arguments that the code expects."""
    launch = job.launch
    os.environ[RUN_VARIABLE] = launch.results
    os.environ.update(frameworks.named(launch.config.framework).environment(job))
    if launch.threads:
        for name in frameworks.THREAD_VARIABLES:
            os.environ.setdefault(name, str(launch.threads))
    os.environ.update(program.env)
    os.environ.update(proxies.bypass(launch, os.environ))
    try:
        os.chdir(launch.workdir)
    except FileNotFoundError:
        raise failures.folder_gone(launch) from None
    sys.path[:] = dict.fromkeys([*launch.import_path, *sys.path])  # without repeats
    if launch.moved_from and program.is_a_file:
        sys.path.insert(0, str(Path(launch.moved_script(program.filename)).parent))
    sys.path_importer_cache.clear()
    sys.argv = program.command_line()
    if launch.loopback_only:
        _, port = split_address(launch.me.addresses[job.local_rank])
        loopback.confine_when_listening(job, port)


def start_shell_early() -> None:
    """Start the shell in a warm server whose forks all need one: it outweighs an empty trial."""
    import_shell().create(_main_module())


@functools.cache
def _main_module() -> ModuleType:
    """Return the module that the code runs in."""
    return ModuleType("__main__")


@functools.cache
def import_shell() -> ModuleType:
    """Return the module `shell`, or `plain_shell` where there is no IPython."""
    name = "shell" if importlib.util.find_spec("IPython") else "plain_shell"
    return importlib.import_module(f"{__package__}.{name}")


class _Worker:
    """Runs a cell, a script, a function or a notebook, from its inputs to its outputs."""

    def __init__(
        self, job: Job, bundle: Bundle, blobs: Blobs, program: Program, watch: Watch
    ) -> None:
        self._job = job
        self._bundle = bundle
        self._blobs = blobs
        self._program = program
        self._main = _main_module()
        sys.modules["__main__"] = self._main
        self._namespace: dict[str, Any] = vars(self._main)
        self._namespace.update(__builtins__=builtins, __package__=program.package)
        if program.kind == "script":
            self._namespace["__file__"] = job.launch.moved_script(program.filename)
        self._input_objects: list[dict[int, Any]] = []  # each group's, by position
        self._step_values: dict[str, Any] = {}  # what earlier steps have left
        self._returned: dict[str, Any] | None = None  # by a function
        self._tracker = Tracker(job, program, watch)
        self._unfinished: Changes | None = None  # until the code has run to its end

    def run(self) -> dict[str, float]:
        """Run the program. In a trial, return its numbers, as one of them may be the objective."""
        job = self._job
        modules.install(self._bundle.local_modules, self._blobs, job.launch.moved)
        # Before the shell, or a framework takes us for a prompt and chats on standard output.
        session = frameworks.start_session(job, self._bundle)
        with contextlib.ExitStack() as stack:
            show = None
            if self._program.interactive:
                show = stack.enter_context(import_shell().running(self._main))
            self._tracker.begin_restoring()
            with session.restoring():
                self._restore_inputs()
            separation = self._separate_files()
            changes = self._watch_inputs()
            self._tracker.begin_code()
            item_changes = ItemChanges(self._program.unchangeable, self._namespace)
            self._unfinished = changes
            if job.replica.is_chief:
                job.store_values = functools.partial(self._store_values, changes)
            with session.running():
                self._run_code(show)
            if separation:
                separation.report_shared(texts_in(self._program.source, self._held_values()))
            job.end_code(self._namespace if self._returned is None else self._returned)
            if job.replica.role in TRAINING_ROLES:
                session.finish()
            if job.replica.is_chief:
                variables = {**self._step_values, **self._namespace}
                requirements.check(job, self._program, variables, self._returned)
            job.interruption.cancel()
            self._unfinished = None
            self.report_reads()
            if job.replica.is_chief:
                self._store_outputs(changes, item_changes)
        numbers = self._numbers(job.launch.objective) if job.launch.objective else {}
        atexit._run_exitfuncs()  # last, as IPython's empties the namespace
        return numbers

    def report_reads(self) -> Report:
        """Store the report of what the code has read, unless that has been done, and return it."""
        source = self._blobs.read(self._bundle.code).decode() if self._bundle.code else ""
        return self._tracker.finish(source, self._held_values)

    def _run_code(self, show: Callable[[Any], None] | None) -> None:
        """Run the user's code. `show` displays the result of a cell, if there is a shell."""
        labels = self._bundle.labels
        try:
            with concurrency.waiting_for_threads(self._job), concurrency.exiting_in_forks(labels):
                result = self._run_program(show)
        finally:
            outputs.flush_open_files()
        if show:
            show(result)

    def _run_program(self, show: Callable[[Any], None] | None) -> Any:
        """Run the program to its end or to `sys.exit(0)`, and return what is left to be shown."""
        program = self._program
        try:
            if program.kind == "function":
                self._returned = code.call_function(program, self._namespace, self._step_values)
            elif program.kind == NOTEBOOK and show:
                from .notebook import NotebookRun

                NotebookRun(self._job, program, self._namespace, self._bundle.labels).run(show)
            else:
                return code.run_source(program, self._namespace)
        except SystemExit as exit_request:
            if exit_request.code not in (None, 0):
                raise
        return None

    def _numbers(self, objective: Objective) -> dict[str, float]:
        """Return the numbers that a function has returned, or else those in public variables."""
        if self._returned is None:
            variables = list(self._namespace.items())  # another thread may still change them
            public = {name: value for name, value in variables if not name.startswith("_")}
            return numbers_in(public)
        numbers = numbers_in(self._returned)
        if list(numbers) == ["result"]:  # `return loss`
            return {objective.metric: numbers["result"]}
        return numbers

    def _restore_inputs(self) -> None:
        """Give the namespace the notebook's values, the parameters and the step's inputs."""
        bundle = self._bundle
        program = self._program
        state = self._blobs.read(bundle.global_state)
        seeded = bundle.recipe.get("random", {})
        if global_state.NUMPY in seeded:  # or a step that imports it would get no seed
            with contextlib.suppress(ImportError):
                importlib.import_module("numpy")
        global_state.restore(state, frameworks.value_support())
        global_state.restore_loggers(state, with_files=self._job.replica.is_chief)
        for name in bundle.submodules:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        for group in bundle.groups:
            values, objects = self._load(group)
            self._namespace.update(values)
            self._input_objects.append(objects)
        self._step_values = step_inputs.unpack(
            bundle.step_inputs, lambda group: self._load(group)[0]
        )
        given = overrides.whole_variables(program.overrides, self._namespace)
        for name, value in {**given, **self._step_values}.items():
            if name not in program.arguments:
                self._namespace[name] = value
        for name in step_inputs.deleted_names(bundle.step_inputs):
            self._namespace.pop(name, None)
        # Rebuilding the values may have drawn random numbers.
        global_state.restore(state, frameworks.value_support())
        # Last, so that a warning from one of the imports above is not raised as an error.
        global_state.restore_warning_filters(state)
        if bundle.seed_label:
            run_name = self._job.launch.run
            global_state.branch(bundle.seed_label, frameworks.value_support(), run_name, seeded)

    def _load(self, group: dict[str, Any]) -> tuple[dict[str, Any], dict[int, Any]]:
        """Return a group's values by name, and its objects by position."""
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

    def _separate_files(self) -> Separation | None:
        """Keep a local trial from reading the files of the others."""
        folder = self._job.launch.search_scratch
        return Separation(self._job, Path(folder), self._namespace) if folder else None

    def _held_values(self) -> list[Any]:
        """Return the values of the variables, the parameters and the step's inputs."""
        holders = (self._namespace, self._program.overrides, self._step_values)
        return [value for holder in holders for value in list(holder.values())]

    def _watch_inputs(self) -> Changes:
        """Return what tells, once the code has run, which variables it has changed."""
        program = self._program
        names = [name for group in self._bundle.groups for name in group["names"]]
        names += self._step_values
        changes = Changes(self._namespace, list(dict.fromkeys(names)), self._input_objects)
        if self._job.replica.is_chief and program.kind != "function" and not program.out:
            changes.watch(self._current_groups())
            changes.watch_modules(self._bundle.local_modules)
        return changes

    def _current_groups(self) -> list[dict[str, Any]]:
        """Return the groups that hold what the variables are now, after the step's inputs."""
        groups = [
            group for group in self._bundle.groups if group["names"][0] not in self._step_values
        ]
        for step_input in self._bundle.step_inputs:
            if not step_input["gathers"]:
                only_part = step_input["parts"][0]
                groups += [group for group in only_part if group["names"] == [step_input["name"]]]
        return groups

    def _store_outputs(self, changes: Changes, item_changes: ItemChanges) -> None:
        """Store what is to go back to the notebook, or on to later steps."""
        job = self._job
        program = self._program
        values = self._output_values(changes)
        item_changes.check(values)
        if program.is_step:
            self._report_changes_that_stay(changes)
        if program.is_step:  # the best trial's parameters flow on
            values.update(overrides.variables(spaces.values_of(job.launch.point), self._namespace))
        blobs = self._output_blobs()
        step_details = self._step_details(blobs) if program.is_step else None
        manifest = self._store(values, changes, blobs)
        for name, reason in manifest.pop("lost").items():
            problem = outputs.lost_output(name, reason)
            job.finding(problem.code, problem.message, problem.hint)
        if step_details is not None:
            names = manifest["names"]
            summaries = {name: summary(name, values[name], job.masker) for name in names}
            manifest.update(step_details, summaries=summaries)
        write_json(job.results / outputs.MANIFEST, manifest)

    def _report_changes_that_stay(self, changes: Changes) -> None:
        """Say what a step has changed that neither later steps nor the notebook will see."""
        changed = (each for each in changes.attributes() if each.fate is not Fate.KEPT)
        subjects = [f"`{each.title}`" for each in changed]
        for library, settings in library_settings.capture()["changed"].items():
            if settings and library not in ("matplotlib", "mlflow", "sys"):
                subjects.append(f"the settings of `{library}`")
        if subjects:
            message = f"It changes {', '.join(subjects)}, which the other steps do not see."
            hint = "If they rely on it, move that line to a cell that is no step."
            self._job.finding("stays-in-the-job", message, hint)

    def store_when_halted(self, innermost: FrameType | None) -> None:
        """Store the variables of code that has been halted. A trial may only have been pruned."""
        outputs.flush_open_files()
        if self._job.launch.objective is None:
            frames = [frame for frame, _ in traceback.walk_stack(innermost)]
            self.store_partial_outputs(frames[::-1])

    def store_partial_outputs(self, frames: list[FrameType]) -> None:
        """Store the variables of code that has not ended. `frames` go from the outermost in."""
        changes = self._unfinished
        if changes is None:
            return
        if self._program.kind == "function":
            available = self._returned or code.locals_in(frames, self._namespace)
            names = self._program.out or list(available)
        else:
            available = self._namespace
            names = self._output_names(changes)
        values = {name: available[name] for name in names if name in available}
        manifest = self._store(values, changes, self._output_blobs())
        mask = self._job.masker.text
        manifest["lost"] = {name: mask(reason) for name, reason in manifest["lost"].items()}
        manifest["time"] = time.time()
        write_json(self._job.results / outputs.PARTIAL_MANIFEST, manifest)

    def _store_values(
        self, changes: Changes, values: dict[str, Any], folder: Path
    ) -> dict[str, Any]:
        """Store just these values, with all their blobs in a folder. Return their manifest."""
        return outputs.store(values, [], self._namespace, changes, Blobs(folder), is_step=True)

    def _output_blobs(self) -> Blobs:
        # From a pod the outputs go whole, as they may be read on a machine that lacks the inputs.
        reusable = set() if self._job.launch.moved_from else self._bundle.digests()
        return self._blobs.beside(self._job.results / "outputs", reusable)

    def _store(self, values: dict[str, Any], changes: Changes, blobs: Blobs) -> dict[str, Any]:
        """Store the values, with their links to the notebook's objects. Return their manifest."""
        also_deleted = [name for name in self._program.deletes if name not in self._namespace]
        deleted = [] if self._program.out else changes.deleted() + also_deleted
        is_step = self._program.is_step
        return outputs.store(values, deleted, self._namespace, changes, blobs, is_step=is_step)

    def _output_values(self, changes: Changes) -> dict[str, Any]:
        """Return the outputs by name, and report each name of `--out` that has no value."""
        available = self._namespace
        if self._program.kind == "function":
            available = self._returned or {}
        values = {}
        for name in self._output_names(changes):
            if name in available:
                values[name] = available[name]
            elif self._program.out:
                hint = "Check that the chief assigns it."
                self._job.finding("output-skipped", f"`--out {name}` was never assigned.", hint)
        return values

    def _output_names(self, changes: Changes) -> list[str]:
        program = self._program
        if program.condition_item is not None:  # a condition has only its answer
            return []
        if program.out:
            return program.out
        if program.kind == "function":
            return list(self._returned or {})
        if program.kind == NOTEBOOK:
            return [*changes.changed(), *program.overrides]
        return [*changes.changed(), *overrides.pinned_names(program), *program.assigns]

    def _step_details(self, blobs: Blobs) -> dict[str, Any]:
        """Return the rest of a step's manifest: the files it used, and a condition's answer."""
        program = self._program
        namespace = self._namespace
        details = self.report_reads().for_manifest()
        if program.condition_item is not None:
            mask = self._job.masker
            details["answer"] = condition.answer(program.condition_item, namespace, blobs, mask)
        return details
