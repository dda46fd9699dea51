"""From code and options to a run."""

from __future__ import annotations

import dataclasses
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from .. import engines
from ..capture import sources
from ..capture.bundling import capture
from ..errors import Error
from ..runtime.masking import find_secrets
from ..spec import names, options, settings
from ..spec.job import FRAMEWORKS, JobSpec
from ..store.folder import Record
from ..store.home import Home
from .kernel import notebook_path
from .live import LiveRun
from .outputs import Originals
from .run import Run
from .starting import start

_NOT_STORED = ("set", "detach", "dry_run", "as_")


class Submission:
    """Checked and planned when it is made. Nothing exists until `start`."""

    def __init__(
        self, kind: str, code: sources.Code, title: str | None, given: Mapping[str, Any]
    ) -> None:
        folder = Path.cwd()
        self.options, self.settings = settings.resolve(given, folder)
        for warning in self.settings.warnings:
            print(f"Warning: {warning}", file=sys.stderr)
        self._engine = engines.choose(self.options, self.settings)
        self._capture = captured = capture(code, FRAMEWORKS[kind], self.options)
        chosen = captured.distribution
        title = (code.title or kind) if title is None else str(title)
        job = names.job_name(title)
        spec = JobSpec(
            name=f"{job}-{names.PLACEHOLDER_SUFFIX}",
            framework=FRAMEWORKS[kind],
            roles=chosen.roles,
            mode=chosen.mode,
            options=self.options,
            folder=str(folder),
            import_path=code.import_path,
        )
        plan, findings = self._engine.plan(spec, self.settings)
        self._findings = [*chosen.findings, *findings]

        mask = captured.program.masker(find_secrets("pip", self.options.pip))
        stored = {k: v for k, v in dataclasses.asdict(self.options).items() if k not in _NOT_STORED}
        stored["env"] = {name: mask.named(name, value) for name, value in stored["env"].items()}
        stored["pip"] = mask.data(stored["pip"])
        self._draft = Record(
            name=spec.name,
            job=job,
            title=title,
            kind=kind,
            created=0,
            token="",
            seal="",
            options=stored,
            parameters={n: mask.named(n, value) for n, value in captured.parameters.items()},
            plan=plan,
            notebook=notebook_path(),
        )

    def as_yaml(self) -> str:
        import yaml

        names = (name for group in self._capture.groups for name in group.names)
        contents = {
            "variables": sorted(name for name in names if name[:2] != "__"),
            "modules": list(self._capture.local_modules),
        }
        # Through JSON, or parts that are one object would be written as references.
        documents = json.loads(json.dumps(self._engine.describe(self._draft, contents)))
        return yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True)

    def originals(self) -> Originals:
        return [group.mutable_objects() for group in self._capture.groups]

    def start(self) -> LiveRun:
        home = Home()
        with home.adding():
            self._engine.prepare(home, self._draft.plan, self._capture.program)
            return start(home, self._draft, self._capture.store(home.blobs), self._findings)


def tfjob(code: Callable[..., Any] | str, name: str | None = None, **given: Any) -> Any:
    """Start a TensorFlow job and return its `Run` at once.

    `code` is a function or source text. What it needs from around it travels with it. The outputs
    are the mapping that the function returns (any other value is `outputs["result"]`), or the
    variables that the source text assigns or changes.

    Keywords are the options below, as in `workers=2, env={"SEED": 1}, set={"lr": 0.01}`. One
    that can be repeated takes a value, a list or a mapping. With `dry_run=True` the plan is
    printed and None is returned.
    """
    return _submit("tfjob", code, name, given, sys._getframe(1))


def pytorchjob(code: Callable[..., Any] | str, name: str | None = None, **given: Any) -> Any:
    """Start a PyTorch job and return its `Run` at once. It is used as `tfjob` is.

    There is one process for each GPU, or for each worker without any, and each has the variables
    that `torch.distributed.init_process_group()` reads.
    """
    return _submit("pytorchjob", code, name, given, sys._getframe(1))


def _submit(
    kind: str, code: Any, name: str | None, given: dict[str, Any], caller: FrameType
) -> Any:
    if isinstance(code, str):
        source = sources.from_cell(code, caller.f_globals, local_values=caller.f_locals)
    elif callable(code):
        source = sources.from_function(code)
    else:
        hint = f"Pass the function itself, as in `mlt.{kind}(train)`, or source text."
        raise Error("no-code", f"`mlt.{kind}` cannot run a {type(code).__name__}.", hint)
    submission = Submission(kind, source, name, given)
    if submission.options.dry_run:
        print(submission.as_yaml(), end="")
        return None
    run = Run(submission.start())
    if submission.options.as_:
        caller.f_globals[submission.options.as_] = run
    return run


for _starter in (tfjob, pytorchjob):
    _starter.__doc__ = f"{inspect.getdoc(_starter)}\n{options.reference()}"
