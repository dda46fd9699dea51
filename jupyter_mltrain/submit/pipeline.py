"""From declared steps and options to a pipeline."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..backends import registry
from ..capture.kernel import notebook_parameters, notebook_path
from ..capture.parameters import check_settable
from ..config import names, options, settings
from ..config.options import ARGO, DIRECT, LOCAL, OPTIONS, SEARCH_OPTIONS, STEP_OPTIONS
from ..config.pipeline import PIPELINE, STEP, USUAL_AT_ONCE, keys_for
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
from ..runtime.masking import find_secrets
from ..runtime.values import global_state
from ..views import wording
from . import select_engine
from .submission import Submission, Submittable

_NOT_FOR_ITS_STEPS = {
    *options.PIPELINE_OPTIONS,
    *(
        "set",
        "parallel",
        "no_cache",
        "detach",
        "dry_run",
        "as_",
        "description",
        "schedule",
        "timezone",
    ),
}
_NOT_FOR_A_CONDITION = {
    *SEARCH_OPTIONS,
    *("workers", "ps", "chief", "evaluator", "gpus", "resources", "queue", "out", "set", "engine"),
}


class PipelineSubmission(Submittable):
    """Every step is captured, checked and planned when it is made."""

    def __init__(
        self, steps: list[StepDeclaration], title: str | None, given: Mapping[str, Any]
    ) -> None:
        _check_applies(given)
        super().__init__(given)
        self._given = {n: v for n, v in given.items() if n not in _NOT_FOR_ITS_STEPS}
        if given.get("engine") in (ARGO, DIRECT):
            del self._given["engine"]
        registry.choose(self.options, self.settings)
        self._dependencies = dependencies = Dependencies(steps, self.options.until)
        title = PIPELINE if title is None else str(title)
        self._name = f"{names.job_name(title)}-{names.PLACEHOLDER_SUFFIX}"
        self._keys = keys_for(list(dependencies.steps), self._name)
        self._frameworks: dict[str, frameworks.Framework] = {}
        self._parts: dict[str, tuple[str, Part, Submission]] = {}  # by the key of a bundle
        planned = [self._plan(*item) for item in dependencies.steps.items()]
        parts = [submission for _, _, submission in self._parts.values()]
        share_secrets([part.captured.program for part in parts])
        mask = parts[0].captured.program.masker(find_secrets("pip", self.options.pip))
        planned = [dataclasses.replace(s, when=s.when and mask.text(s.when)) for s in planned]
        parameters = {n: v for part in parts for n, v in part.draft.parameters.items()}
        parameters = {n: parameters[n] for n in sorted(parameters) if not n.startswith("_mltrain")}
        settable = {name for part in parts for name in part.captured.program.reads}
        for name in self.options.set:
            check_settable(name, parameters, settable)
        plan = PipelinePlan(
            engine=LOCAL, steps=planned, at_once=self.options.parallel or USUAL_AT_ONCE
        )
        draft = Record(
            *(self._name, names.job_name(title), title, PIPELINE, 0, "", ""),
            options=self.stored_options(mask),
            parameters=parameters,
            plan=plan,
            notebook=notebook_path(),
            notebook_parameters=notebook_parameters(),
            description=self.options.description,
        )
        self.draft, found = select_engine.with_engine(
            draft, self.cron, is_dry_run=self.options.dry_run
        )
        self.findings = [*found, *self._findings_of_steps()]

    def documents(self) -> list[dict[str, Any]]:
        if self.draft.plan.engine == ARGO:
            return registry.of_plan(self.draft.plan).describe(self.draft, {})
        order = {s.title: list(self._dependencies.graph.after[s.title]) for s in self.draft.steps}
        whole = {"kind": PIPELINE, "name": self._name, "engine": self.draft.plan.engine}
        own = [whole | {"steps": [{"name": n, "after": after} for n, after in order.items()]}]
        for key, (_, _, submission) in self._parts.items():
            submission.draft.name = f"{self._name}-{key}"
            own += submission.documents()
        return own if whole["engine"] == "local" else own[1:]  # for `kubectl`, only its objects

    def store(self, home: Home) -> dict[str, Bundle]:
        bundles: dict[str, Bundle] = {}
        for key, (title, part, submission) in self._parts.items():
            bundle, program = submission.store(home)[""], submission.captured.program
            self._connect(bundle, title, part, bundles)
            # By its title, as its key depends on the pipeline's name.
            bundle.seed_label = cache.digest([title, program.gate_of])
            facts = (program, submission.options, submission.captured.parameters)
            bundle.recipe = cache.first_recipe(bundle, *facts) | {
                "place": {"folder": str(Path.cwd()), "step": bundle.seed_label},
                "seeds": {
                    name: cache.digest(call) for name, call in self._dependencies.seeds.items()
                },
            }
            bundles[key] = bundle
        # The next pipeline draws other numbers, as a cell run again would.
        global_state.branch("", frameworks.value_support())
        return bundles

    def _connect(self, bundle: Bundle, title: str, part: Part, earlier: dict[str, Bundle]) -> None:
        dependencies, keys = self._dependencies, self._keys
        found, mates = dependencies.sources(title, part), dependencies.mates(title, part)
        bundle.feeds = {
            name: [
                {
                    "step": keys[s],
                    "gathers": bool(dependencies.steps[s].item),
                    "is_mate": name in mates,
                }
                for s in steps
            ]
            for name, steps in found.items()
        }
        bundle.submodules = sorted({*bundle.submodules, *dependencies.imports(title, part)})
        for other in {keys[step] for steps in found.values() for step in steps}:
            # What it is fed may be of their modules, or a function from their cells.
            bundle.local_modules = earlier[other].local_modules | bundle.local_modules
            bundle.labels = earlier[other].labels | bundle.labels

    def _plan(self, title: str, step: ConnectedStep) -> StepPlan:
        key, given = self._keys[title], _merged(self._given, step.declaration.given)
        is_search = bool(step.options.keys() & set(SEARCH_OPTIONS) - {"parallel"})
        given = {name: value for name, value in given.items() if name not in STEP_OPTIONS}
        try:
            gate = None
            if step.gate:
                light = {n: value for n, value in given.items() if n not in _NOT_FOR_A_CONDITION}
                alone = {"workers": 1, "ps": 0, "gpus": 0, "framework": frameworks.NONE.name}
                gate = self._work(title, f"{key}-if", step.gate, STEP, light | alone)
            work = self._work(title, key, step.work, EXPERIMENT if is_search else STEP, given)
        except Error as error:
            if step.gate and not gate:
                error.message = re.sub(
                    r"line \d reads", "its condition or list reads", error.message
                )
            error.message = f"In the step `{title}`: {error.message}"
            raise
        self._frameworks[title] = frameworks.named(work.plan.config.framework)
        return StepPlan(
            key,
            title,
            after=[self._keys[other] for other in self._dependencies.graph.after[title]],
            told_after=[self._keys[other] for other in step.options.get("after", ())],
            reads=sorted(self._dependencies.reads[title]),
            assigns=sorted(step.work.interface.assigns),
            work=work,
            condition=gate,
            when=step.options.get("when"),
            item=step.item,
            consults=sorted(step.work.interface.consults),
            at_once=None if is_search else step.options.get("parallel"),
            caches=not (self.options.no_cache or step.options.get("no_cache")),
        )

    def _work(self, title: str, key: str, part: Part, kind: str, given: dict[str, Any]) -> Work:
        step_context = self._dependencies.step_context(title, part, self._frameworks)
        step_context.offered, part.code.program.is_step = self.options.set, True
        part.code.program.assigns = sorted(part.interface.assigns)
        own = settings.resolve(given, Path.cwd())[0]
        is_alone = own.workers == 1 and not (own.ps or own.chief or own.evaluator)
        if own.on != "local" and kind == STEP and is_alone and own.engine in (None, ARGO, DIRECT):
            given = given | {"engine": "job"}  # an operator has nothing to add to one pod
        submission = Submission(kind, part.code, f"{self._name}-{key}", given, step_context)
        self._parts[key], draft = (title, part, submission), submission.draft
        parameters = {n: v for n, v in draft.parameters.items() if not n.startswith("_mltrain")}
        return Work(draft.kind, draft.options, parameters, draft.plan)

    def _findings_of_steps(self) -> list[Finding]:
        """Each is said once, with the steps that it is about."""
        fanned_out = {step.title for step in self.draft.steps if step.points}
        found: dict[str, tuple[Finding, dict[str, None]]] = {}
        for title, _, submission in self._parts.values():
            for event in submission.findings:
                if not (event.code == "fallback" and title in fanned_out):
                    found.setdefault(event.message, (event, {}))[1][f"`{title}`"] = None
        return [
            event
            if len(titles) == len(self._keys)
            else dataclasses.replace(
                event, message=f"In {wording.listed(list(titles), 3)}: {message}"
            )
            for message, (event, titles) in found.items()
        ]


def _check_applies(given: Mapping[str, Any]) -> None:
    for name in options.read_options(given):
        if name in (*SEARCH_OPTIONS, *STEP_OPTIONS, "out") and name not in ("parallel", "no_cache"):
            message = f"`{OPTIONS[name].flag}` is for one step, and this is the whole pipeline."
            raise Error("bad-option", message, "Give it to that step's `%%step` or `mlt.step`.")


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """An option that can be repeated has the values of both."""
    both = {name: [shared[name], own[name]] for name in shared.keys() & own.keys()}
    return shared | own | {name: value for name, value in both.items() if OPTIONS[name].repeats}
