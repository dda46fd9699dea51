"""Turns declared steps and options into a pipeline."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..backends import registry
from ..backends.base import RemoteBackend
from ..capture.kernel import notebook_parameters
from ..capture.parameters import check_settable
from ..config import names, settings
from ..config.options import ARGO, DIRECT, LOCAL, OPTIONS, Scope, read_options
from ..config.pipeline import DEFAULT_AT_ONCE, PIPELINE, STEP, keys_for
from ..config.search import EXPERIMENT
from ..errors import Error
from ..pipelines import cache
from ..pipelines.declarations import StepDeclaration
from ..pipelines.dependencies import ConnectedStep, Dependencies, Part
from ..records.folder import Record
from ..records.home import Home
from ..records.plans import PipelinePlan, StepPlan, Work
from ..runtime import frameworks
from ..runtime.bundle import Bundle, share_secrets
from ..runtime.events import Finding
from ..runtime.masking import Masker, find_secrets
from ..runtime.values import global_state
from ..views import wording
from . import origin, select_engine
from .starting import ONLY_BUNDLE
from .submission import Submission, Submittable

_PIPELINE_ENGINES = (ARGO, DIRECT)  # the values of `--engine` that mean nothing to one step
_CONDITION_OPTIONS = {"workers": 1, "ps": 0, "gpus": 0, "framework": frameworks.NONE.name}


@dataclass
class _StepJob:
    """The job or the search of a step, or the job of its condition."""

    title: str  # of the step
    part: Part
    submission: Submission


class PipelineSubmission(Submittable):
    """A pipeline. Every step is captured, checked and planned when this is made."""

    def __init__(
        self,
        steps: list[StepDeclaration],
        title: str | None,
        given: Mapping[str, Any],
        findings: Iterable[Finding] = (),
    ) -> None:
        """`findings` are those about which steps it has."""
        _check_options(given)
        super().__init__(given)
        self._step_defaults = _step_defaults(given)
        registry.choose(self.options, self.settings)  # raises if `--engine` does not fit `--on`
        self._dependencies = Dependencies(steps, self.options.until)
        title = PIPELINE if title is None else str(title)
        self._name = f"{names.job_name(title)}-{names.PLACEHOLDER_SUFFIX}"
        self._keys = keys_for(list(self._dependencies.steps), self._name)  # by title
        self._modules: dict[str, set[str]] = {}  # of each step's libraries, by title
        self._jobs: dict[str, _StepJob] = {}  # by the key of its bundle
        planned = [self._plan_step(name, step) for name, step in self._dependencies.steps.items()]
        self.draft, found = select_engine.with_engine(
            self._record(title, planned), self.cron, is_dry_run=self.options.dry_run
        )
        self.findings = [*findings, *found, *self._findings_of_steps()]

    def documents(self) -> list[dict[str, Any]]:
        backend = registry.of_plan(self.draft.plan)
        if isinstance(backend, RemoteBackend):
            return backend.describe(self.draft, {})
        documents = []
        for key, job in self._jobs.items():
            job.submission.draft.name = f"{self._name}-{key}"
            documents += job.submission.documents()
        if self.draft.plan.engine != LOCAL:
            return documents  # only the cluster's objects, so that `kubectl` can read them
        after = self._dependencies.graph.after
        order = [
            {"name": step.title, "after": list(after[step.title])} for step in self.draft.steps
        ]
        overview = {"kind": PIPELINE, "name": self._name, "engine": LOCAL, "steps": order}
        return [overview, *documents]

    def store(self, home: Home) -> dict[str, Bundle]:
        bundles: dict[str, Bundle] = {}
        shared = cache.of_this_process()
        for key, job in self._jobs.items():
            bundle = job.submission.store(home)[ONLY_BUNDLE]
            self._connect(bundle, job, bundles)
            # By its title, as its key depends on the pipeline's name.
            bundle.seed_label = cache.digest(
                [job.title, job.submission.captured.program.condition_item]
            )
            bundle.recipe = self._recipe(bundle, job.submission) | shared
            bundles[key] = bundle
        # The next pipeline draws other numbers, but only from generators that have no seed.
        global_state.move_on(frameworks.value_support(), seeded=shared["random"])
        return bundles

    def _plan_step(self, title: str, step: ConnectedStep) -> StepPlan:
        """Capture and plan one step, with its condition."""
        key = self._keys[title]
        merged = _merge_options(self._step_defaults, step.declaration.given)
        given = {
            name: value for name, value in merged.items() if OPTIONS[name].scope is not Scope.STEP
        }
        kind = EXPERIMENT if step.is_search else STEP
        interface = step.work.interface
        carries = self._dependencies.carries(title)
        if carries and step.options.get("out"):  # the next item needs them
            given["out"] = sorted({*step.options["out"], *carries})
        program = step.work.code.program
        program.deletes = sorted((interface.deletes & interface.surely) - interface.reads)
        program.unchangeable = self._dependencies.unchangeable(title)
        try:
            condition = (
                self._plan_condition(title, step.condition, given) if step.condition else None
            )
            work = self._plan_work(title, key, step.work, kind, given)
        except Error as error:
            error.message = f"In the step `{title}`: {error.message}"
            raise
        self._modules[title] = self._jobs[key].submission.captured.distribution.modules
        needs = self._dependencies.needs[title]
        at_once = None if step.is_search else step.options.get("parallel")
        definitions = interface.imports.keys() | interface.definitions.keys()
        return StepPlan(
            key,
            title,
            after=self._keys_of(self._dependencies.graph.after[title]),
            explicit_after=self._keys_of(step.options.get("after", ())),
            reads=sorted(self._dependencies.reads[title]),
            assigns=sorted(interface.assigns),
            work=work,
            condition=condition,
            when=step.options.get("when"),
            item=step.item,
            consults=sorted(interface.consults),
            at_once=1 if carries else at_once,
            optional=self._keys_of(needs.optional),
            joins={name: self._keys_of(titles) for name, titles in needs.joins.items()},
            carries=carries,
            definitions=sorted(definitions - interface.rebound),
            caches=not (self.options.no_cache or step.options.get("no_cache")),
            is_vouched_for=bool(self.options.cache or step.options.get("cache")),
        )

    def _keys_of(self, titles: Iterable[str]) -> list[str]:
        return [self._keys[title] for title in titles]

    def _plan_condition(self, title: str, part: Part, given: dict[str, Any]) -> Work:
        """Plan the small job that works out a step's `--when` and `--for-each`."""
        key = f"{self._keys[title]}-if"
        inherited = {
            name: value for name, value in given.items() if OPTIONS[name].conditions_inherit
        }
        try:
            return self._plan_work(title, key, part, STEP, inherited | _CONDITION_OPTIONS)
        except Error as error:
            # We wrote this code, so the number of a line would mean nothing to the user.
            own = self._dependencies.steps[title].options
            flags = [f"`{OPTIONS[name].flag}`" for name in ("when", "for_each") if name in own]
            reader = f"its {' or '.join(flags)} reads"
            error.message = re.sub(r"line \d reads", reader, error.message)
            raise

    def _plan_work(
        self, title: str, key: str, part: Part, kind: str, given: dict[str, Any]
    ) -> Work:
        """Capture and plan the code of a step or of its condition, and keep it under `key`."""
        step_context = self._dependencies.step_context(title, part, self._modules)
        step_context.offered = self.options.set
        part.code.program.is_step = True
        part.code.program.assigns = sorted(part.interface.assigns)
        if _suits_a_plain_job(kind, given):
            given = given | {"engine": "job"}
        submission = Submission(kind, part.code, f"{self._name}-{key}", given, step_context)
        self._jobs[key] = _StepJob(title, part, submission)
        draft = submission.draft
        return Work(draft.kind, draft.options, _users_parameters(draft.parameters), draft.plan)

    def _record(self, title: str, steps: list[StepPlan]) -> Record:
        """Return the pipeline's record. `select_engine` then chooses the engine of its plan."""
        submissions = [job.submission for job in self._jobs.values()]
        programs = [submission.captured.program for submission in submissions]
        share_secrets(programs)
        mask = programs[0].masker(find_secrets("pip", self.options.pip))
        steps = [_with_masked_condition(step, mask) for step in steps]
        parameters: dict[str, Any] = {}
        for submission in submissions:
            parameters |= _users_parameters(submission.draft.parameters)
        parameters = {name: parameters[name] for name in sorted(parameters)}
        settable = {name for program in programs for name in program.reads}
        for name in self.options.set:
            check_settable(name, parameters, settable)
        at_once = self.options.parallel or DEFAULT_AT_ONCE
        return Record(
            name=self._name,
            job=names.job_name(title),
            title=title,
            kind=PIPELINE,
            created=0,
            token="",
            seal="",
            options=self.stored_options(mask),
            parameters=parameters,
            plan=PipelinePlan(engine=LOCAL, steps=steps, at_once=at_once),
            notebook=origin.notebook(),
            notebook_parameters=Masker(self.options.notify).data(notebook_parameters()),
            description=self.options.description,
            tags=self.options.tag,
        )

    def _findings_of_steps(self) -> list[Finding]:
        """Return each finding of the steps once, naming its steps unless it is about all."""
        fanned_out = {step.title for step in self.draft.steps if step.points}
        by_message: dict[str, Finding] = {}
        titles_by_message: dict[str, list[str]] = {}
        for job in self._jobs.values():
            for finding in job.submission.findings:
                if finding.code == "fallback" and job.title in fanned_out:
                    continue  # its points are drawn already, so it needs nothing to fall back on
                by_message.setdefault(finding.message, finding)
                titles = titles_by_message.setdefault(finding.message, [])
                if job.title not in titles:
                    titles.append(job.title)
        findings = []
        for message, finding in by_message.items():
            titles = titles_by_message[message]
            prefix = "" if len(titles) == len(self._keys) else f"In {wording.quoted(titles, 3)}: "
            findings.append(dataclasses.replace(finding, message=prefix + message))
        return findings

    def _connect(self, bundle: Bundle, job: _StepJob, earlier: dict[str, Bundle]) -> None:
        """Tell a bundle what it takes from earlier steps, and add the modules that needs."""
        dependencies = self._dependencies
        sources = dependencies.sources(job.title, job.part)
        feeds = dict(sources)
        if job.part is dependencies.steps[job.title].work:
            for name in dependencies.carries(job.title):  # first from its own earlier items
                feeds[name] = [job.title, *sources.get(name, ())]
        bundle.feeds = {
            name: [self._feed(job, name, title) for title in titles]
            for name, titles in feeds.items()
        }
        bundle.submodules = sorted({*bundle.submodules, *dependencies.imports(job.title, job.part)})
        for key in {self._keys[title] for titles in sources.values() for title in titles}:
            # What it takes may be of their modules, or a function from their cells.
            bundle.local_modules = earlier[key].local_modules | bundle.local_modules
            bundle.labels = earlier[key].labels | bundle.labels

    def _feed(self, job: _StepJob, name: str, source: str) -> dict[str, Any]:
        """Describe a step that a job may take a name from. See `step_inputs.Feeds`."""
        dependencies = self._dependencies
        step = dependencies.steps[source]
        is_gathered = bool(step.item) and name in step.work.interface.surely
        return {
            "step": self._keys[source],
            "gathers": is_gathered,
            "is_mate": name in dependencies.mates(job.title, job.part),
            "is_carried": bool(step.item) and not is_gathered,
            "may_be_skipped": source not in dependencies.needs[job.title].needed,
        }

    def _recipe(self, bundle: Bundle, submission: Submission) -> cache.Recipe:
        """Return what the step's result depends on, as far as is known before any step has run."""
        captured = submission.captured
        recipe = cache.first_recipe(bundle, captured.program, submission.options, captured.values)
        place = {"folder": str(Path.cwd()), "step": bundle.seed_label}
        return recipe | cache.of_plan(submission.draft.plan, captured.program) | {"place": place}


def _check_options(given: Mapping[str, Any]) -> None:
    """Raise if the pipeline has been given an option that only a step can have."""
    for name in read_options(given):
        if not OPTIONS[name].for_pipeline:
            message = f"`{OPTIONS[name].flag}` is for one step, and this is the whole pipeline."
            raise Error("bad-option", message, "Give it to that step's `%%step` or `mlt.step`.")


def _step_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the pipeline's options that its steps inherit."""
    defaults = {name: value for name, value in given.items() if OPTIONS[name].steps_inherit}
    if given.get("engine") in _PIPELINE_ENGINES:
        del defaults["engine"]
    return defaults


def _merge_options(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Put a step's own options over the defaults. One that repeats gets the values of both."""
    merged = defaults | own
    for name in defaults.keys() & own.keys():
        if OPTIONS[name].repeats:
            merged[name] = [defaults[name], own[name]]
    return merged


def _suits_a_plain_job(kind: str, given: dict[str, Any]) -> bool:
    """Tell whether a step is one pod with no engine of its own, so an operator adds nothing."""
    options, _ = settings.resolve(given, Path.cwd())
    has_one_replica = options.workers == 1 and not (
        options.ps or options.chief or options.evaluator
    )
    has_own_engine = options.engine not in (None, *_PIPELINE_ENGINES)
    return not options.is_local and kind == STEP and has_one_replica and not has_own_engine


def _users_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters without the variables that we add to a condition's code."""
    return {name: value for name, value in parameters.items() if not name.startswith("_mltrain")}


def _with_masked_condition(step: StepPlan, mask: Masker) -> StepPlan:
    return dataclasses.replace(step, when=mask.text(step.when)) if step.when else step
