"""From code and options to a run."""

from __future__ import annotations

import abc
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..backends import registry
from ..capture import notebooks, sources
from ..capture.bundling import StepContext, capture
from ..capture.distribution import FrameworkRequest
from ..capture.kernel import notebook_parameters, notebook_path
from ..config import names, options, search, settings
from ..config.cron import Cron
from ..config.job import JobSpec
from ..config.pipeline import STEP
from ..config.search import EXPERIMENT
from ..errors import Error
from ..monitor.live import LiveRun
from ..monitor.outputs import Originals
from ..records.folder import Record
from ..records.home import Home
from ..runtime import frameworks
from ..runtime.bundle import NOTEBOOK, Bundle
from ..runtime.events import Finding
from ..runtime.masking import Masker, find_secrets
from ..runtime.spaces import Space
from . import resuming, schedules
from .select_engine import with_engine
from .starting import start

_NOT_STORED = (
    *("set", "detach", "dry_run", "as_", "description", "schedule", "timezone"),
    *("after", "when", "for_each", "forget"),
)


class Submittable(abc.ABC):
    """Checked and planned when it is made. Nothing exists until `start`."""

    draft: Record
    findings: list[Finding]
    resumed: resuming.Resumed | None = None

    def __init__(self, given: Mapping[str, Any], *, warns: bool = True) -> None:
        self.options, self.settings = settings.resolve(given, Path.cwd())
        for warning in self.settings.warnings if warns else ():
            print(f"Warning: {warning}", file=sys.stderr)
        line, zone = self.options.schedule, self.options.timezone
        self.cron = Cron.read(line, zone) if line else None
        if given.get("timezone") and not line:
            message = "`--timezone` is that of a schedule, and there is none."
            raise Error("bad-option", message, "Add `--schedule`, or leave it out.")

    @abc.abstractmethod
    def documents(self) -> list[dict[str, Any]]: ...

    @abc.abstractmethod
    def store(self, home: Home) -> dict[str, Bundle]:
        """By the keys of `starting.start`."""

    def as_yaml(self) -> str:
        import yaml

        # Through JSON, or parts that are one object would be written as references.
        documents = json.loads(json.dumps(self.documents()))
        return yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True)

    def originals(self) -> Originals:
        return []

    def start(self) -> LiveRun:
        home = Home()
        with home.adding():
            return start(home, self.draft, self.store(home), self.findings, self.resumed)

    def schedule(self) -> schedules.Schedule:
        assert self.cron
        home = Home()
        with home.adding():
            return schedules.create(home, self.draft, self.store(home), self.cron, self.findings)

    def stored_options(self, mask: Masker) -> dict[str, Any]:
        stored = {k: v for k, v in vars(self.options).items() if k not in _NOT_STORED}
        stored["env"] = {name: mask.named(name, value) for name, value in stored["env"].items()}
        return stored | {"pip": mask.data(stored["pip"])}


class Submission(Submittable):
    """A job or a search, which may be a step."""

    def __init__(
        self,
        kind: str,
        code: sources.Code,
        title: str | None,
        given: Mapping[str, Any],
        step_context: StepContext | None = None,
    ) -> None:
        super().__init__(given, warns=not step_context)
        _check_applies(kind, given)
        self._backend, step_context = (
            registry.choose(self.options, self.settings),
            step_context or StepContext(),
        )
        self.resumed = resuming.find(self.options.resume) if self.options.resume else None
        earlier = self.resumed.state.search if self.resumed else None
        framework = FrameworkRequest(
            given=self.options.framework if given.get("framework") else None,
            implied=frameworks.of_kind(kind),
            configured=self.settings["framework"],
        )
        self.captured = captured = capture(
            code, framework, self.options, earlier.space if earlier else Space(), step_context
        )
        chosen = captured.distribution
        if title is None:
            title = self.resumed.live.record.title if self.resumed else code.title or kind
        title, job = str(title), names.job_name(str(title))
        spec = JobSpec(
            name=f"{job}-{names.PLACEHOLDER_SUFFIX}",
            framework=captured.framework,
            roles=captured.roles,
            mode=chosen.mode,
            options=self.options,
            folder=str(Path.cwd()),
            import_path=code.import_path,
            search=self._search(earlier) if kind == EXPERIMENT else None,
            packages=captured.packages,
            image_for=step_context.image_for,
        )
        plan, findings = self._backend.plan(spec, self.settings)
        self.findings = [*chosen.findings, *findings]
        program = captured.program
        mask = program.masker(find_secrets("pip", self.options.pip))
        space = {name: str(dimension) for name, dimension in captured.space.items()}
        self.draft = Record(
            name=spec.name,
            job=job,
            title=title,
            kind=kind if kind == EXPERIMENT else captured.framework.kind,
            created=0,
            token="",
            seal="",
            options=self.stored_options(mask) | {"param": space},
            parameters={n: mask.named(n, value) for n, value in captured.parameters.items()},
            plan=plan,
            notebook=program.filename if program.kind == NOTEBOOK else notebook_path(),
            notebook_parameters=notebook_parameters(),
            description=self.options.description,
        )
        if self.resumed:
            self.findings += self.resumed.findings(program, self.draft.parameters)
        if self.cron:
            self.draft, found = with_engine(self.draft, self.cron, is_dry_run=self.options.dry_run)
            self.findings += found

    def _search(self, earlier: search.Search | None) -> search.Search:
        chosen = search.from_options(self.options, self.captured.space, earlier)
        return (
            self.resumed.continued_by(chosen, has_budget=bool(self.options.trials))
            if self.resumed
            else chosen
        )

    def documents(self) -> list[dict[str, Any]]:
        names = (name for group in self.captured.groups for name in group.names)
        contents = {
            "variables": sorted(name for name in names if name[:2] != "__"),
            "modules": list(self.captured.local_modules),
        }
        return self._backend.describe(self.draft, contents)

    def originals(self) -> Originals:
        return [group.mutable_objects() for group in self.captured.groups]

    def store(self, home: Home) -> dict[str, Bundle]:
        if not self.cron:
            self._backend.prepare(home, self.draft.plan, self.captured.program)
        return {"": self.captured.store(home.blobs)}


def _check_applies(kind: str, given: Mapping[str, Any]) -> None:
    def flags(names: Iterable[str], *engines: str) -> list[str]:
        found = [options.OPTIONS[name].flag for name in names if given.get(name) is not None]
        return found + [f"--engine {name}" for name in engines if given.get("engine") == name]

    of_a_search = [name for name in options.SEARCH_OPTIONS if kind != STEP or name != "parallel"]
    for flag in flags(of_a_search, options.KATIB, options.OPTUNA) if kind != EXPERIMENT else ():
        hint = f"Write `%%experiment` or `mlt.experiment` in place of `{kind}`."
        raise Error("bad-option", f"`{flag}` is for a search, and this is one job.", hint)
    engines_of_many = () if given.get("schedule") else (options.ARGO, options.DIRECT)
    for flag in flags([*options.STEP_OPTIONS, *options.PIPELINE_OPTIONS], *engines_of_many):
        hint = "Declare its steps with `%%step`, and give the pipeline's options to `%pipeline`."
        raise Error("bad-option", f"`{flag}` is for a pipeline, and this is one job.", hint)
    if given.get("keep_warm") and (kind in (EXPERIMENT, STEP) or given.get("schedule")):
        message = "`--keep-warm` is for one job that is started by hand."
        raise Error("bad-option", message, "Leave it out of a search, a step or a schedule.")
    if given.get("schedule") and given.get("resume"):
        message = "A schedule cannot `--resume` a search."
        raise Error("bad-option", message, "Leave one of them out.")


def from_file(path: Path, arguments: list[str]) -> sources.Code:
    if path.suffix.lower() != ".ipynb":
        return sources.from_script(path, arguments)
    if arguments:
        raise Error("bad-option", "A notebook takes no arguments.", "Give it values with `--set`.")
    return notebooks.from_notebook(path)
