"""`resume`: a new run that goes on from where a job, a search or a pipeline has ended."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..capture import included
from ..config import names
from ..config.options import OPTIONS, OPTUNA, read_options
from ..config.parsers import whole_number
from ..errors import Error, did_you_mean
from ..monitor.live import LiveRun
from ..monitor.outputs import untrusted
from ..records import recovery, steps
from ..records.folder import Record
from ..records.plans import PipelinePlan, Work
from ..runtime import checkpoints, frameworks, resumed
from ..runtime.bundle import Bundle, Program
from ..runtime.events import Finding, Status
from ..runtime.resumed import Inheritance
from ..search import folders
from . import replanning
from .cloning import RESUMED_INPUT, Clone
from .resuming import Resumed
from .starting import ONLY_BUNDLE, read_bundles

RESUME_OPTIONS = (*replanning.RESOURCE_OPTIONS, "trials")

_EPOCHS = "epochs"
_UNFINISHED = (Status.FAILED, Status.STOPPED)


def from_keywords(original: LiveRun, keywords: Mapping[str, Any]) -> Continuation:
    """Return what `run.resume(**keywords)` asks for. A parameter wins over an option's name."""
    _check_can_resume(original)
    settable = _settable(original)
    options = {
        name: value for name, value in keywords.items() if name in OPTIONS and name not in settable
    }
    parameters = {name: value for name, value in keywords.items() if name not in options}
    return Continuation(original, parameters, options=options)


@dataclass
class Continuation(Clone):
    """A clone that is given the checkpoints of the original, and that is yet to be started."""

    options: Mapping[str, Any] = field(default_factory=dict)  # as they were given

    def __post_init__(self) -> None:
        _check_can_resume(self.original)
        super().__post_init__()
        _check_options(self.original, self.options)
        self._resources = read_options(self.options)
        self._trials: int | None = self._resources.pop("trials", None)
        self._has_new_parameters = bool(self.parameters)
        self._epochs: int | None = None  # for a `fit` whose `epochs` is no parameter
        if _EPOCHS in self.parameters and _EPOCHS not in _settable(self.original):
            self.parameters = dict(self.parameters)
            self._epochs = _read_epochs(self.parameters.pop(_EPOCHS))
        if self.original.snapshot().status is Status.SUCCEEDED and not self.original.record.search:
            self._check_has_more_to_do()

    def _check_has_more_to_do(self) -> None:
        name = self.original.name
        if not recovery.checkpoint_files(self.original.folder):
            hint = f"`mltrain clone {name}` starts it again, with other parameters if you like."
            raise _refusal(f"{name} has succeeded, and has no checkpoint to go on from.", hint)
        if checkpoints.latest(self.original.folder.path) and not self._has_new_parameters:
            hint = "Ask for more epochs in all: `run.resume(epochs=N)`, or `--set epochs=N`."
            raise _refusal(f"{name} has succeeded, so nothing is left to do.", hint)

    def _draft(self) -> tuple[Record, dict[str, Bundle]]:
        record = self.original.record
        if record.search and self._has_new_parameters:
            message = (
                "With other parameters, the new trials could not be compared with those of "
                f"{record.name}."
            )
            raise _refusal(message, "Clone the search, or resume one of its trials.")
        draft, bundles = super()._draft()
        if record.is_pipeline:
            draft = self._continue_pipeline(draft, bundles)
        elif record.search:
            draft = self._continue_search(draft, bundles[ONLY_BUNDLE])
        else:
            self._continue_job(self.original, bundles[ONLY_BUNDLE])
            draft = self._with_resources(draft, bundles[ONLY_BUNDLE])
        self._check_epochs_have_a_fit(bundles)
        return dataclasses.replace(draft, cloned_from=None, resumed_from=record.name), bundles

    def _check_epochs_have_a_fit(self, bundles: dict[str, Bundle]) -> None:
        entries = [entry for bundle in bundles.values() for entry in bundle.resumed.values()]
        if self._epochs and not any(entry[_EPOCHS] for entry in entries):
            message = (
                f"{self.original.name} has no parameter `epochs`, and no checkpoint of a `fit` to "
                "give more epochs to."
            )
            raise _refusal(message, "Set the parameter that the code counts its epochs by.")

    # Each kind of run.

    def _continue_job(self, job: LiveRun, bundle: Bundle) -> None:
        """Give a bundle what the job has kept, or else say that it starts afresh."""
        if inheritance := self._inheritance(job):
            bundle.resumed = {resumed.key_of({}): vars(inheritance)}
            changed = [f"`{name}`" for name in self.parameters if not _is_about_epochs(name)]
            if changed and inheritance.has_fits:
                message = f"The epochs of {job.name} were trained with other {', '.join(changed)}."
                hint = (
                    "They are not trained again. To train every epoch with the new values, clone "
                    "the run."
                )
                self.findings.append(Finding("resumed-with-changes", message, hint))
            return
        message = f"{job.name} has no checkpoint, so its code starts from the beginning."
        hint = (
            "Checkpoints are automatic with Keras, Lightning and transformers' `Trainer`. Other "
            "code can save its own to `mlt.checkpoint_dir()`."
        )
        self.findings.append(Finding("not-resumed", message, hint))

    def _continue_pipeline(self, draft: Record, bundles: dict[str, Bundle]) -> Record:
        """Let the steps that were cut short go on. Those that have succeeded are reused as ever."""
        nodes = self.original.steps().nodes

        def change(key: str, work: Work) -> Work:
            node = nodes.get(key)
            if node is None or node.parent or node.status not in _UNFINISHED:
                return work
            bundle = bundles[key]
            if node.has_run and node.kind in (steps.PLAIN, steps.JOB):
                self._continue_job(self.original.step(key), bundle)
            if bundle.resumed and self._has_new_parameters:
                # No run with these parameters throughout may reuse such a result.
                bundle.recipe["values"][RESUMED_INPUT] = self.original.name
            return self._replanned(work, bundle)

        plan = PipelinePlan.of(draft.plan)
        plan = dataclasses.replace(plan, steps=[step.with_works(change) for step in plan.steps])
        return dataclasses.replace(draft, plan=plan)

    def _continue_search(self, draft: Record, bundle: Bundle) -> Record:
        """Take over the trials that have ended, and begin with those that were cut short."""
        original = self.original
        state = original.trials()
        kept = {trial.key for trial in folders.inheritable(state)}
        cut_short = [trial for trial in state.trials.values() if trial.key not in kept]
        bundle.resumed = Bundle.read(original.folder.bundle_file).resumed
        for trial in state.trials.values():
            key = resumed.key_of(trial.params)
            bundle.resumed.pop(key, None)
            if trial.key not in kept and (found := self._inheritance(original.trial(trial.key))):
                bundle.resumed[key] = vars(found)

        self.earlier_search = Resumed(original, state)
        search = dataclasses.replace(
            state.search,
            trials=self._trials or state.search.trials,
            start=[trial.params for trial in cut_short],
            engine=OPTUNA,  # Katib takes neither earlier trials nor points to start from
            is_forced=True,
        )
        search = self.earlier_search.continued_by(search, has_budget=True)
        plan = dataclasses.replace(draft.plan, search=search)
        options = draft.options | {"trials": search.trials}
        return self._with_resources(dataclasses.replace(draft, plan=plan, options=options), bundle)

    # What a job takes over.

    def _inheritance(self, job: LiveRun) -> Inheritance | None:
        """Put a job's checkpoints and curves in the blobs, if it has any checkpoint."""
        point = job.record.plan.trial.point if job.record.plan.trial else {}
        earlier = None
        if job.folder.bundle_file.exists():
            earlier = resumed.find(Bundle.read(job.folder.bundle_file).resumed, point)
        files = recovery.checkpoint_files(job.folder)
        has_begun = (job.folder.path / checkpoints.PLACED_MARKER).exists()
        if earlier and not has_begun and job.snapshot().status is not Status.SUCCEEDED:
            inheritance = earlier  # it ended before it had even unpacked its own
        elif files:
            stored = [_store(job, file) for file in files + recovery.written_files(job.folder)]
            inheritance = Inheritance(job.name, stored, _store_curves(job), links=_links(job))
            if earlier and not any(map(_is_about_epochs, self.parameters)):
                inheritance.epochs = earlier.epochs
        else:
            return None
        if self._has_new_parameters or (earlier and earlier.has_new_parameters):
            inheritance.has_new_parameters = True
        if self._epochs and (latest := checkpoints.latest(job.folder.path)):
            _, header = latest
            if self._epochs < header.epoch:
                message = f"{job.name} has done {header.epoch} epochs already."
                hint = f"`epochs` counts those too: give {header.epoch + self._epochs} for more."
                raise _refusal(message, hint)
            inheritance.epochs[header.site] = self._epochs
        return inheritance

    # Other resources.

    def _with_resources(self, draft: Record, bundle: Bundle) -> Record:
        work = Work(draft.kind, draft.options, draft.parameters, draft.plan)
        work = self._replanned(work, bundle)
        return dataclasses.replace(draft, options=work.options, plan=work.plan)

    def _replanned(self, work: Work, bundle: Bundle) -> Work:
        if not self._resources:
            return work
        original = self.original
        blobs = original.home.blobs
        program = bundle.load_program(blobs)
        of_steps = (step.work.plan for step in (original.parent or original).record.steps)
        used = (frameworks.named(plan.config.framework) for plan in of_steps)
        work, findings = replanning.replan(
            work,
            bundle,
            program,
            self._resources,
            name=f"{original.record.job}-{names.PLACEHOLDER_SUFFIX}",
            has_fit=any(Inheritance(**entry).has_fits for entry in bundle.resumed.values()),
            image_for=next((each for each in used if not each.is_plain_python), frameworks.NONE),
        )
        bundle.program = program.store(blobs)
        self.findings += findings
        return work


def _refusal(message: str, hint: str) -> Error:
    return Error("cannot-resume", message, hint)


def _check_can_resume(run: LiveRun) -> None:
    name = run.name
    if run.is_adopted:
        message = f"{name} was started elsewhere, and its code and data are not here."
        raise _refusal(message, "Resume it where it was started.")
    if not run.trusted:
        raise untrusted(name, "Resuming it")
    if run.record.plan.applied:
        message = (
            f"{name} was started from a spec, so only its own code knows about its checkpoints."
        )
        raise _refusal(message, f"`mltrain clone {name}` applies the spec again.")
    if run.record.search and not run.started_here:  # its trials would pass for this home's own
        message = f"{name} was not started from this home folder."
        raise _refusal(message, "Resume it where it was started.")
    if not run.snapshot().status.is_final:
        raise _refusal(f"{name} is still going.", f"Stop it first, with `mltrain stop {name}`.")


def _check_options(run: LiveRun, options: Mapping[str, Any]) -> None:
    for name in options:
        if name not in RESUME_OPTIONS:
            hint = f"{did_you_mean(name, RESUME_OPTIONS)}It can have: {', '.join(RESUME_OPTIONS)}."
            raise Error("bad-option", f"A resumed run cannot be given another `{name}`.", hint)
    if options.get("trials") is not None and not run.record.search:
        raise Error("bad-option", f"{run.name} is not a search.", "Leave `trials` out.")


def _settable(run: LiveRun) -> set[str]:
    """Return the names of the parameters that the run's code reads."""
    bundles = read_bundles(run.folder, run.record).values()
    programs: list[Program] = [bundle.load_program(run.home.blobs) for bundle in bundles]
    return {name for program in programs for name in program.reads}


def _read_epochs(value: Any) -> int:
    try:
        return int(whole_number(1, 10**9)(value))
    except ValueError as expected:
        message = f"`epochs` cannot be {value!r:.80}."
        raise Error("bad-option", message, f"It takes {expected}.") from None


def _store(job: LiveRun, file: Path) -> tuple[str, str, int]:
    """Put a file of a job's folder in the blobs, and return its entry in `Inheritance.files`."""
    name = file.relative_to(job.folder.path).as_posix()
    return name, included.store(file, job.home.blobs)["blob"], file.stat().st_mtime_ns


def _is_about_epochs(parameter: str) -> bool:
    return "epoch" in parameter.lower()


def _links(job: LiveRun) -> dict[str, str]:
    """Return the links between the code's own checkpoints, such as `latest`, that name folders."""
    top = job.folder.path.resolve()
    return {
        link.relative_to(top).as_posix(): os.path.relpath(link.resolve(), link.parent)
        for link in (top / checkpoints.OWN_FOLDER).rglob("*")
        if link.is_symlink() and link.is_dir() and link.resolve().is_relative_to(top)
    }


def _store_curves(job: LiveRun) -> str:
    with job.lock:
        metrics = job.snapshot().chief.metrics
        curves = {
            name: list(zip(series.steps, series.values, series.times, strict=True))
            for name, series in metrics.items()
        }
    return job.home.blobs.put(json.dumps(curves).encode())
