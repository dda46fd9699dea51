"""Turns code and options into a job or a search."""

from __future__ import annotations

import abc
import dataclasses
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..backends import registry
from ..capture import commit, notebooks, sources
from ..capture.bundling import Capture, StepContext, capture
from ..capture.distribution import FrameworkRequest
from ..capture.kernel import notebook_parameters
from ..config import conditions, names, options, search, settings
from ..config.cron import Cron
from ..config.job import JobSpec
from ..config.options import OPTIONS
from ..config.pipeline import STEP
from ..config.search import EXPERIMENT
from ..errors import Error
from ..monitor.delivery import Originals
from ..monitor.live import LiveRun
from ..records.folder import Record
from ..records.home import Home
from ..records.plans import Plan
from ..runtime import frameworks
from ..runtime.bundle import NOTEBOOK, Bundle
from ..runtime.events import Finding
from ..runtime.masking import Masker, find_secrets
from ..runtime.spaces import Space, describe
from ..tracking import destinations
from . import (
    lasting_results,
    origin,
    packages,
    resuming,
    schedules,
    search_inputs,
    spaces,
    starting,
)
from .select_engine import with_engine


class Submittable(abc.ABC):
    """A run that has been checked and planned. Nothing exists until `start` or `schedule`."""

    draft: Record
    findings: list[Finding]
    resumed: resuming.Resumed | None = None

    def __init__(self, given: Mapping[str, Any], *, prints_warnings: bool = True) -> None:
        self.options, self.settings = settings.resolve(given, Path.cwd())
        if prints_warnings:
            self.settings.print_warnings()
        line = self.options.schedule
        self.cron = Cron.read(line, self.options.timezone) if line else None
        if given.get("timezone") and not line:
            message = (
                "`--timezone` sets the time zone of a schedule, and this run has no `--schedule`."
            )
            raise Error("bad-option", message, "Add `--schedule`, or leave it out.")
        self._destinations = destinations.of_options(self.options)

    @abc.abstractmethod
    def documents(self) -> list[dict[str, Any]]:
        """Return the documents that `--dry-run` prints."""

    @abc.abstractmethod
    def store(self, home: Home) -> dict[str, Bundle]:
        """Store the code and the data, and return the bundles as `starting.start` takes them."""

    def packages_to_install(self) -> list[str]:
        """Return what its pods install unless their image has it, with secrets masked."""
        return []

    def as_yaml(self) -> str:
        """Return the text that `--dry-run` prints."""
        import yaml

        # Through JSON, or parts that are one object would be written as references.
        documents = json.loads(json.dumps(self.documents()))
        text = yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True)
        if wanted := self.packages_to_install():
            return f"# Installed in the pods, unless the image has it: {json.dumps(wanted)}\n{text}"
        return text

    def originals(self) -> Originals:
        """Return the notebook's objects that the run's outputs may update in place."""
        return []

    def start(self) -> LiveRun:
        """Start the run now."""
        if self.options.detach:
            lasting_results.check(self.draft)
        home = Home()
        with home.adding():
            draft = destinations.add_to(home, self._draft_with_commit(), self._destinations)
            return starting.start(home, draft, self.store(home), self.findings, self.resumed)

    def schedule(self) -> schedules.Schedule:
        """Make the schedule that `--schedule` asks for."""
        assert self.cron
        home = Home()
        with home.adding():
            draft = destinations.add_to(home, self._draft_with_commit(), self._destinations)
            return schedules.create(home, draft, self.store(home), self.cron, self.findings)

    def _draft_with_commit(self) -> Record:
        revision, is_dirty = commit.of(Path.cwd())
        return dataclasses.replace(self.draft, commit=revision, is_dirty=is_dirty)

    def stored_options(self, mask: Masker) -> dict[str, Any]:
        """Return the options that the run's record keeps, with their secrets masked."""
        values = vars(self.options)
        stored = {name: value for name, value in values.items() if OPTIONS[name].is_stored}
        stored["env"] = {name: mask.named(name, value) for name, value in stored["env"].items()}
        stored["pip"] = mask.data(stored["pip"])
        return stored


class Submission(Submittable):
    """A job or a search. With a `step_context`, it is a step of a pipeline."""

    def __init__(
        self,
        kind: str,
        code: sources.Code,
        title: str | None,
        given: Mapping[str, Any],
        step_context: StepContext | None = None,
    ) -> None:
        super().__init__(given, prints_warnings=step_context is None)
        _check_options(kind, given)
        self.options = settings.for_kind(self.options, kind)
        is_step = step_context is not None
        step_context = step_context or StepContext()
        self._backend = registry.choose(self.options, self.settings)
        self.resumed = resuming.find(self.options.resume) if self.options.resume else None
        self.captured = self._capture(kind, code, given, step_context)
        self._inputs = None
        if self.resumed or (kind == EXPERIMENT and not is_step):
            self._inputs = search_inputs.of(code, self.captured, self.options.workdir)
            if self.resumed:
                self.resumed.compare(self.captured.program, self._parameters(), self._inputs)
        if title is None and self.resumed:
            title = self.resumed.run.record.title
        elif title is None:
            title = code.title or kind
        title = str(title)
        spec = JobSpec(
            name=f"{names.job_name(title)}-{names.PLACEHOLDER_SUFFIX}",
            framework=self.captured.framework,
            roles=self.captured.roles,
            mode=self.captured.distribution.mode,
            options=self.options,
            folder=str(Path.cwd()),
            import_path=code.import_path,
            search=self._search() if kind == EXPERIMENT else None,
            packages=self.captured.packages,
            image_for=step_context.image_for,
        )
        plan, plan_findings = self._backend.plan(spec, self.settings)
        if image := self._backend.image_of(self.options, plan):
            packages.add_to_program(self.captured, self.options, image)
        self.findings = [*self.captured.findings, *plan_findings]
        self.draft = self._record(spec, title, plan)
        if not is_step:  # its pipeline's record has the notebook
            self._add_notebook()
        if self.resumed:
            self.findings += self.resumed.findings
        if self.cron:
            self.draft, found = with_engine(self.draft, self.cron, is_dry_run=self.options.dry_run)
            self.findings += found

    def documents(self) -> list[dict[str, Any]]:
        variables = (name for group in self.captured.groups for name in group.names)
        contents = {
            "variables": sorted(name for name in variables if not name.startswith("__")),
            "modules": list(self.captured.local_modules),
        }
        return self._backend.describe(self.draft, contents)

    def packages_to_install(self) -> list[str]:
        program = self.captured.program
        wanted = [*program.pip, *program.pip_if_missing.values()]
        return list(map(self._masker().text, wanted))

    def originals(self) -> Originals:
        return [group.mutable_objects() for group in self.captured.groups]

    def store(self, home: Home) -> dict[str, Bundle]:
        if not self.cron:
            self._backend.prepare(home, self.draft.plan, self.captured.program)
        bundle = self.captured.store(home.blobs)
        if self._inputs:
            bundle.recipe = self._inputs.recipe
        return {starting.ONLY_BUNDLE: bundle}

    @property
    def _earlier_search(self) -> search.Search | None:
        return self.resumed.state.search if self.resumed else None

    def _capture(
        self, kind: str, code: sources.Code, given: Mapping[str, Any], step_context: StepContext
    ) -> Capture:
        """Find the code's framework, and all that it needs from around it."""
        framework = FrameworkRequest(
            given=self.options.framework if given.get("framework") else None,
            implied=frameworks.of_kind(kind),
            configured=self.settings["framework"],
        )
        earlier = self._earlier_search.space if self._earlier_search else Space()
        param, written = conditions.split(self.options.param)
        for name, dimension in earlier.items():
            if dimension.condition and name not in param:
                written[name] = dimension.condition
        unconditional = dataclasses.replace(self.options, param=param)
        captured = capture(
            code, framework, unconditional, earlier.without_conditions(), step_context
        )
        spaces.add_conditions(captured, code, written)
        return captured

    def _search(self) -> search.Search:
        """Return the search that the options describe."""
        space = self.captured.space
        start = spaces.start_points(self.options.start, space)
        described = search.from_options(self.options, space, start, self._earlier_search)
        described = dataclasses.replace(described, targets=spaces.targets(self.captured) or None)
        if self.resumed:
            return self.resumed.continued_by(described, has_budget=bool(self.options.trials))
        return described

    def _masker(self) -> Masker:
        return self.captured.program.masker(find_secrets("pip", self.options.pip))

    def _parameters(self) -> dict[str, Any]:
        """Return the parameters as the run's record has them, with their secrets masked."""
        mask = self._masker()
        return {name: mask.named(name, value) for name, value in self.captured.parameters.items()}

    def _record(self, spec: JobSpec, title: str, plan: Plan) -> Record:
        """Return the run's record, all but what it gets when it is started."""
        captured = self.captured
        space = {name: describe(dimension) for name, dimension in captured.space.items()}
        return Record(
            name=spec.name,
            job=names.job_name(title),
            title=title,
            kind=EXPERIMENT if spec.search else captured.framework.kind,
            created=0,
            token="",
            seal="",
            options=self.stored_options(self._masker()) | {"param": space},
            parameters=self._parameters(),
            plan=plan,
            description=self.options.description,
            tags=self.options.tag,
        )

    def _add_notebook(self) -> None:
        """Note in the record which notebook starts the run, and what papermill has given it."""
        program = self.captured.program
        self.draft.notebook = program.filename if program.kind == NOTEBOOK else origin.notebook()
        self.draft.notebook_parameters = Masker(self.options.notify).data(notebook_parameters())


def _check_options(kind: str, given: Mapping[str, Any]) -> None:
    """Raise if an option has been given that does not apply to this kind of run."""
    if kind != EXPERIMENT:
        of_a_search = list(options.SEARCH_OPTIONS)
        if kind == STEP:
            of_a_search.remove("parallel")  # it limits the items of a step
        if flag := _first_flag(given, of_a_search, (options.KATIB, options.OPTUNA)):
            hint = f"Write `%%experiment` or `mlt.experiment` in place of `{kind}`."
            raise Error("bad-option", f"`{flag}` is for a search, and this is one job.", hint)

    of_a_pipeline = [*options.STEP_OPTIONS, *options.PIPELINE_OPTIONS]
    # What drives a pipeline can drive a schedule too.
    pipeline_engines = () if given.get("schedule") else (options.ARGO, options.DIRECT)
    if flag := _first_flag(given, of_a_pipeline, pipeline_engines):
        hint = "Declare its steps with `%%step`, and give the pipeline's options to `%pipeline`."
        raise Error("bad-option", f"`{flag}` is for a pipeline, and this is one job.", hint)

    if given.get("keep_warm") and (kind in (EXPERIMENT, STEP) or given.get("schedule")):
        message = "`--keep-warm` is for one job that is started by hand."
        raise Error("bad-option", message, "Leave it out of a search, a step or a schedule.")
    if given.get("schedule") and given.get("resume"):
        message = "A schedule cannot `--resume` a search."
        raise Error("bad-option", message, "Leave one of them out.")


def _first_flag(
    given: Mapping[str, Any], option_names: Iterable[str], engines: tuple[str, ...]
) -> str | None:
    """Return the first of these options or engines that has been given, as it is typed."""
    for name in option_names:
        if given.get(name) is not None:
            return OPTIONS[name].flag
    if given.get("engine") in engines:
        return f"--engine {given['engine']}"
    return None


def from_file(path: Path, arguments: list[str]) -> sources.Code:
    """Return the code of a script or of a notebook."""
    if path.suffix.lower() != ".ipynb":
        return sources.from_script(path, arguments)
    if arguments:
        raise Error("bad-option", "A notebook takes no arguments.", "Give it values with `--set`.")
    return notebooks.from_notebook(path)
