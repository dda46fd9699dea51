"""From declared steps and options to a pipeline."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .. import engines
from ..capture import sources
from ..capture.parameters import check_settable
from ..errors import Error
from ..flow import cache
from ..runtime import wire
from ..runtime.bundle import Bundle, share_secrets
from ..runtime.masking import find_secrets
from ..runtime.values import ambient
from ..spec import names, options, settings
from ..spec.options import ARGO, DIRECT, OPTIONS, SEARCH_OPTIONS, STEP_OPTIONS
from ..spec.pipeline import PIPELINE, REPLICAS, STEP, USUAL_AT_ONCE, StepPlan, Work, keys_for
from ..spec.search import EXPERIMENT
from ..store.folder import FORMAT, Record
from ..store.home import Home
from ..views import wording
from . import placing
from .declaring import Declared, StepDeclaration
from .kernel import notebook_parameters, notebook_path
from .submit import Submission, Submittable, document, source_of
from .wiring import Part, Wired, Wiring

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
_NOT_FOR_A_GATE = {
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
        engines.choose(self.options, self.settings)
        self._wiring = wiring = Wiring(steps, self.options.until)
        title = PIPELINE if title is None else str(title)
        self._name = f"{names.job_name(title)}-{names.PLACEHOLDER_SUFFIX}"
        self._keys = keys_for(list(wiring.steps), self._name)
        self._frameworks: dict[str, str] = {}
        self._parts: dict[str, tuple[str, Part, Submission]] = {}  # by the key of a bundle
        planned = [self._plan(*item) for item in wiring.steps.items()]
        parts = [submission for _, _, submission in self._parts.values()]
        share_secrets([part.captured.program for part in parts])
        mask = parts[0].captured.program.masker(find_secrets("pip", self.options.pip))
        for step in planned:
            step.when = step.when and mask.text(step.when)
        parameters = {n: v for part in parts for n, v in part.draft.parameters.items()}
        parameters = {n: parameters[n] for n in sorted(parameters) if not n.startswith("_mltrain")}
        settable = {name for part in parts for name in part.captured.program.reads}
        for name in self.options.set:
            check_settable(name, parameters, settable)
        plan = {"replicas": REPLICAS, "at_once": self.options.parallel or USUAL_AT_ONCE}
        draft = Record(
            *(self._name, names.job_name(title), title, PIPELINE, 0, "", ""),
            options=self.stored_options(mask),
            parameters=parameters,
            plan=plan | {"steps": list(map(dataclasses.asdict, planned))},
            notebook=notebook_path(),
            notebook_parameters=notebook_parameters(),
            format=FORMAT,
            description=self.options.description,
        )
        self.draft, found = placing.with_engine(draft, self.cron, is_dry_run=self.options.dry_run)
        self.findings = [*found, *self._findings_of_steps()]

    def documents(self) -> list[dict[str, Any]]:
        if self.draft.plan["engine"] == ARGO:
            return engines.named(ARGO).describe(self.draft, {})
        order = {s.title: list(self._wiring.graph.after[s.title]) for s in self.draft.steps}
        whole = {"kind": PIPELINE, "name": self._name, "engine": self.draft.plan["engine"]}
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
                "seeds": {name: cache.digest(call) for name, call in self._wiring.seeds.items()},
            }
            bundles[key] = bundle
        ambient.branch("")  # the next pipeline draws other numbers, as a cell run again would
        return bundles

    def _connect(self, bundle: Bundle, title: str, part: Part, earlier: dict[str, Bundle]) -> None:
        wiring, keys = self._wiring, self._keys
        found, mates = wiring.sources(title, part), wiring.mates(title, part)
        bundle.feeds = {
            name: [
                {"step": keys[s], "gathers": bool(wiring.steps[s].item), "is_mate": name in mates}
                for s in steps
            ]
            for name, steps in found.items()
        }
        bundle.submodules = sorted({*bundle.submodules, *wiring.imports(title, part)})
        for other in {keys[step] for steps in found.values() for step in steps}:
            # What it is fed may be of their modules, or a function from their cells.
            bundle.local_modules = earlier[other].local_modules | bundle.local_modules
            bundle.labels = earlier[other].labels | bundle.labels

    def _plan(self, title: str, step: Wired) -> StepPlan:
        key, given = self._keys[title], _merged(self._given, step.declaration.given)
        is_search = bool(step.options.keys() & set(SEARCH_OPTIONS) - {"parallel"})
        given = {name: value for name, value in given.items() if name not in STEP_OPTIONS}
        try:
            gate = None
            if step.gate:
                light = {n: value for n, value in given.items() if n not in _NOT_FOR_A_GATE}
                alone = {"workers": 1, "ps": 0, "gpus": 0, "framework": "none"}
                gate = self._work(title, f"{key}-if", step.gate, STEP, light | alone)
            work = self._work(title, key, step.work, EXPERIMENT if is_search else STEP, given)
        except Error as error:
            if step.gate and not gate:
                error.message = re.sub(
                    r"line \d reads", "its condition or list reads", error.message
                )
            error.message = f"In the step `{title}`: {error.message}"
            raise
        self._frameworks[title] = work.plan["framework"]
        return StepPlan(
            key,
            title,
            after=[self._keys[other] for other in self._wiring.graph.after[title]],
            told_after=[self._keys[other] for other in step.options.get("after", ())],
            reads=sorted(self._wiring.reads[title]),
            assigns=sorted(step.work.interface.assigns),
            work=work,
            gate=gate,
            when=step.options.get("when"),
            item=step.item,
            consults=sorted(step.work.interface.consults),
            at_once=None if is_search else step.options.get("parallel"),
            caches=not (self.options.no_cache or step.options.get("no_cache")),
        )

    def _work(self, title: str, key: str, part: Part, kind: str, given: dict[str, Any]) -> Work:
        setting = self._wiring.setting(title, part, self._frameworks)
        setting.offered, part.code.program.is_step = self.options.set, True
        part.code.program.assigns = sorted(part.interface.assigns)
        own = settings.resolve(given, Path.cwd())[0]
        is_alone = own.workers == 1 and not (own.ps or own.chief or own.evaluator)
        if own.on != "local" and kind == STEP and is_alone and own.engine in (None, ARGO, DIRECT):
            given = given | {"engine": "job"}  # an operator has nothing to add to one pod
        submission = Submission(kind, part.code, f"{self._name}-{key}", given, setting)
        self._parts[key], draft = (title, part, submission), submission.draft
        parameters = {n: v for n, v in draft.parameters.items() if not n.startswith("_mltrain")}
        return Work(draft.kind, draft.options, parameters, draft.plan)

    def _findings_of_steps(self) -> list[wire.Event]:
        """Each is said once, with the steps that it is about."""
        fanned_out = {step.title for step in self.draft.steps if step.points}
        found: dict[str, tuple[wire.Event, dict[str, None]]] = {}
        for title, _, submission in self._parts.values():
            for event in submission.findings:
                if not (event["code"] == "fallback" and title in fanned_out):
                    found.setdefault(event["message"], (event, {}))[1][f"`{title}`"] = None
        return [
            event
            if len(titles) == len(self._keys)
            else event | {"message": f"In {wording.listed(list(titles), 3)}: {message}"}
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


def step(code: Callable[..., Any] | str, name: str | None = None, **given: Any) -> StepDeclaration:
    """Declare a step of a pipeline. Nothing runs until it is given to `pipeline`.

    `code` is a function or source text. A function's arguments are filled by name from earlier
    steps, and it assigns the keys of the dict that it returns. `out=` names them where the
    function's text does not, or names the one value that it returns.
    """
    source = source_of("step", code, sys._getframe(1))
    if (params := given.pop("params", None)) is not None:
        given["param"] = [params, given.get("param") or []]
    if name is None and not source.title.isidentifier():
        hint = 'Give it one, as in `mlt.step(code, "prepare")`.'
        raise Error("bad-option", "A step that is not a named function needs a name.", hint)
    given = {key: value for key, value in given.items() if value is not None}
    return StepDeclaration(source.title if name is None else name, source, given)


def pipeline(
    steps: list[StepDeclaration | Callable[..., Any]] | str | None = None,
    name: str | None = None,
    **given: Any,
) -> Any:
    """Start a pipeline and return its `Pipeline` at once.

        mlt.pipeline([prepare, mlt.step(train, workers=2), evaluate], "nightly", set={"epochs": 5})

    The order comes from what the steps read and assign. With no list, the steps are those that
    the notebook has declared with `%%step`. Options of a job are the defaults of every step.
    """
    caller, shell = sys._getframe(1), sources.current_shell()
    if isinstance(steps, str | None):
        name = name if steps is None else steps
        steps = list(Declared.of(shell.user_ns if shell else {}).steps.values())
    if not isinstance(steps, list | tuple):
        hint = "Pass a list, as in `mlt.pipeline([prepare, mlt.step(train, workers=2)])`."
        raise Error("no-code", f"`mlt.pipeline` cannot run a {type(steps).__name__}.", hint)
    declared = [each if isinstance(each, StepDeclaration) else step(each) for each in steps]
    return PipelineSubmission(declared, name, given).carry_out(caller.f_globals)


document(step, options.Scope.STEP, options.Scope.SEARCH)
document(pipeline, options.Scope.PIPELINE)
