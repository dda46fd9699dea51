"""From code and options to a run."""

from __future__ import annotations

import abc
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from .. import engines
from ..capture import notebooks, sources
from ..capture.bundling import Setting, capture
from ..capture.distribution import FrameworkRequest
from ..errors import Error
from ..runtime import wire
from ..runtime.bundle import NOTEBOOK, Bundle
from ..runtime.masking import Masker, find_secrets
from ..runtime.spaces import Space
from ..spec import names, options, search, settings
from ..spec.cron import Cron
from ..spec.job import FRAMEWORKS, KINDS, JobSpec
from ..spec.pipeline import STEP
from ..spec.search import EXPERIMENT
from ..store.folder import JOB_FORMAT, SEARCH_FORMAT, Record
from ..store.home import Home
from . import resuming, schedules
from .kernel import notebook_parameters, notebook_path
from .live import LiveRun
from .outputs import Originals
from .placing import with_engine
from .run import as_run
from .starting import start

_NOT_STORED = (
    *("set", "detach", "dry_run", "as_", "description", "schedule", "timezone"),
    *("after", "when", "for_each", "forget"),
)


class Submittable(abc.ABC):
    """Checked and planned when it is made. Nothing exists until `start`."""

    draft: Record
    findings: list[wire.Event]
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

    def carry_out(self, namespace: dict[str, Any]) -> Any:
        """As the functions do it: with no waiting."""
        if self.options.dry_run:
            print(self.as_yaml(), end="")
            return None
        made = self.schedule() if self.cron else as_run(self.start())
        if self.options.as_:
            namespace[self.options.as_] = made
        return made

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
        setting: Setting | None = None,
    ) -> None:
        super().__init__(given, warns=not setting)
        _check_applies(kind, given)
        self._engine, setting = engines.choose(self.options, self.settings), setting or Setting()
        self.resumed = resuming.find(self.options.resume) if self.options.resume else None
        earlier = self.resumed.state.search if self.resumed else None
        framework = FrameworkRequest(
            given=self.options.framework if given.get("framework") else None,
            implied=FRAMEWORKS.get(kind),
            configured=self.settings["framework"],
        )
        self.captured = captured = capture(
            code, framework, self.options, earlier.space if earlier else Space(), setting
        )
        chosen = captured.distribution
        if title is None:
            title = self.resumed.live.record.title if self.resumed else code.title or kind
        title, job = str(title), names.job_name(str(title))
        spec = JobSpec(
            name=f"{job}-{names.PLACEHOLDER_SUFFIX}",
            framework=captured.framework,
            roles=chosen.roles,
            mode=chosen.mode,
            options=self.options,
            folder=str(Path.cwd()),
            import_path=code.import_path,
            search=self._search(earlier) if kind == EXPERIMENT else None,
            packages=captured.packages,
            image_for=setting.image_for,
        )
        plan, findings = self._engine.plan(spec, self.settings)
        self.findings = [*chosen.findings, *findings]
        program = captured.program
        mask = program.masker(find_secrets("pip", self.options.pip))
        space = {name: str(dimension) for name, dimension in captured.space.items()}
        self.draft = Record(
            name=spec.name,
            job=job,
            title=title,
            kind=kind if kind == EXPERIMENT else KINDS[captured.framework],
            created=0,
            token="",
            seal="",
            options=self.stored_options(mask) | {"param": space},
            parameters={n: mask.named(n, value) for n, value in captured.parameters.items()},
            plan=plan,
            notebook=program.filename if program.kind == NOTEBOOK else notebook_path(),
            notebook_parameters=notebook_parameters(),
            format=SEARCH_FORMAT if spec.search else JOB_FORMAT,
            description=self.options.description,
        )
        if self.resumed:
            self.findings += self.resumed.doubts(program, self.draft.parameters)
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
        return self._engine.describe(self.draft, contents)

    def originals(self) -> Originals:
        return [group.mutable_objects() for group in self.captured.groups]

    def store(self, home: Home) -> dict[str, Bundle]:
        if not self.cron:
            self._engine.prepare(home, self.draft.plan, self.captured.program)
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


def tfjob(code: Callable[..., Any] | str | Path, name: str | None = None, **given: Any) -> Any:
    """Start a TensorFlow job and return its `Run` at once.

    `code` is a function, source text, or the `Path` of a script or a notebook. What it needs from
    around it travels with it. The outputs are the mapping that the function returns (any other
    value is `outputs["result"]`), or the variables that the source text assigns or changes.

    Keywords are the options below, as in `workers=2, env={"SEED": 1}, set={"lr": 0.01}`. One
    that can be repeated takes a value, a list or a mapping. With `dry_run=True` the plan is
    printed and None is returned.
    """
    return _submit("tfjob", code, name, given, sys._getframe(1))


def pytorchjob(code: Callable[..., Any] | str | Path, name: str | None = None, **given: Any) -> Any:
    """Start a PyTorch job and return its `Run` at once. It is used as `tfjob` is.

    There is one process for each GPU, or for each worker without any, and each has the variables
    that `torch.distributed.init_process_group()` reads.
    """
    return _submit("pytorchjob", code, name, given, sys._getframe(1))


def experiment(
    code: Callable[..., Any] | str | Path,
    name: str | None = None,
    *,
    params: Any = None,
    **given: Any,
) -> Any:
    """Start a hyperparameter search and return its `Experiment` at once. Each trial is a job.

        mlt.experiment(train, minimize="val_loss", params={"lr": "1e-4..1e-1:log"}, trials=20)

    `params` maps each parameter to its space: text as after `--param`, a list or a `range`. A
    function gets them as arguments, and may return the objective. The rest is as for `tfjob`.
    """
    if params is not None:
        given["param"] = [params, given.get("param") or []]
    return _submit(EXPERIMENT, code, name, given, sys._getframe(1))


def _submit(
    kind: str, code: Any, name: str | None, given: dict[str, Any], caller: FrameType
) -> Any:
    return Submission(kind, source_of(kind, code, caller), name, given).carry_out(caller.f_globals)


def source_of(kind: str, code: Any, caller: FrameType) -> sources.Code:
    if isinstance(code, str):
        own = {} if caller.f_locals is caller.f_globals else caller.f_locals
        return sources.from_cell(code, caller.f_globals, local_values=own)
    if isinstance(code, Path):
        return from_file(code, [])
    if callable(code):
        return sources.from_function(code)
    hint = f"Pass the function itself, as in `mlt.{kind}(train)`, or source text."
    raise Error("no-code", f"`mlt.{kind}` cannot run a {type(code).__name__}.", hint)


def from_file(path: Path, arguments: list[str]) -> sources.Code:
    if path.suffix.lower() != ".ipynb":
        return sources.from_script(path, arguments)
    if arguments:
        raise Error("bad-option", "A notebook takes no arguments.", "Give it values with `--set`.")
    return notebooks.from_notebook(path)


def document(starter: Callable[..., Any], *own: options.Scope) -> None:
    starter.__doc__ = f"{inspect.getdoc(starter)}\n{options.reference(*own)}"


document(tfjob)
document(pytorchjob)
document(experiment, options.Scope.SEARCH)
