"""From code and options to a run."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .. import engines
from ..capture import sources
from ..capture.bundling import capture
from ..errors import Error
from ..spec import names, options, settings
from ..spec.job import JobSpec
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

    def __init__(self, code: sources.Code, title: str | None, given: Mapping[str, Any]) -> None:
        folder = Path.cwd()
        self.options, self.settings = settings.resolve(given, folder)
        for warning in self.settings.warnings:
            print(f"Warning: {warning}", file=sys.stderr)
        self._engine = engines.choose(self.options)
        self._capture = captured = capture(code, self.options)
        chosen = captured.distribution
        spec = JobSpec(chosen.roles, chosen.mode, self.options, str(folder), code.import_path)
        plan, findings = self._engine.plan(spec, self.settings)
        self._findings = [*chosen.findings, *findings]

        mask = captured.program.masker()
        stored = {k: v for k, v in dataclasses.asdict(self.options).items() if k not in _NOT_STORED}
        stored["env"] = {name: mask.named(name, value) for name, value in stored["env"].items()}
        title = code.title if title is None else str(title)
        job = names.job_name(title)
        self._draft = Record(
            name=f"{job}-{names.PLACEHOLDER_SUFFIX}",
            job=job,
            title=title,
            kind="tfjob",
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

        draft, captured = self._draft, self._capture
        document = {
            "kind": draft.kind,
            "name": draft.name,
            **{key: value for key, value in draft.plan.items() if key != "import_path"},
            "env": draft.options["env"],
            "parameters": draft.parameters,
            "variables": sorted(
                name for group in captured.groups for name in group.names if name[:2] != "__"
            ),
            "modules": list(captured.local_modules),
        }
        return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)

    def originals(self) -> Originals:
        return [group.mutable_objects() for group in self._capture.groups]

    def start(self) -> LiveRun:
        home = Home()
        with home.adding():
            self._engine.prepare(home, self._draft.plan, self._capture.program.env)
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
    caller = sys._getframe(1)
    if isinstance(code, str):
        source = sources.from_cell(code, caller.f_globals, local_values=caller.f_locals)
    elif callable(code):
        source = sources.from_function(code)
    else:
        hint = "Pass the function itself, as in `mlt.tfjob(train)`, or source text."
        raise Error("no-code", f"`mlt.tfjob` cannot run a {type(code).__name__}.", hint)
    submission = Submission(source, name, given)
    if submission.options.dry_run:
        print(submission.as_yaml(), end="")
        return None
    run = Run(submission.start())
    if submission.options.as_:
        caller.f_globals[submission.options.as_] = run
    return run


tfjob.__doc__ = f"{inspect.getdoc(tfjob)}\n{options.reference()}"
