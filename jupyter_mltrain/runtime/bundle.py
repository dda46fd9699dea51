"""A bundle: everything that the code needs, as a manifest that points to blobs."""

from __future__ import annotations

import ast
import io
import json
import os
import pickle
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .masking import Masker, find_secrets
from .step_inputs import Feeds, StepInput, digests_of, groups_in
from .values.blobs import Blobs
from .values.unpickler import Unpickler

FUNCTION_NAME = "__mltrain_function__"
NOTEBOOK = "notebook"


@dataclass
class Program:
    """The code and its settings. It may hold credentials, so it is a blob, never shown."""

    kind: str  # "cell", "script", "function", "notebook", or "command" for a spec
    source: str = ""
    filename: str = ""
    argv: list[str] = field(default_factory=list)
    in_argv: list[str] = field(default_factory=list)  # parameters written there as `{name}`
    package: str | None = None  # where a function's relative imports start
    interactive: bool = False  # whether it expects IPython: magics, display, inline plots
    timed: bool = False  # the cell began with `%%time`
    arguments: list[str] = field(default_factory=list)  # the function's own
    reads: list[str] = field(default_factory=list)  # the names that `--set` may change
    overrides: dict[str, Any] = field(default_factory=dict)
    out: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    pip: list[str] = field(default_factory=list)
    same_versions: dict[str, str] = field(default_factory=dict)  # packages whose objects travel
    is_step: bool = False
    assigns: list[str] = field(
        default_factory=list
    )  # a step's outputs, even if they seem unchanged
    gate_of: str | None = None  # in a step's gate: the name of its item, or "" with no `--for-each`
    objects: list[dict[str, Any]] = field(default_factory=list)  # a spec, then what came with it
    commands: dict[str, Any] = field(default_factory=dict)  # see commands.Commands

    def store(self, blobs: Blobs) -> str:
        return blobs.put(pickle.dumps(vars(self), protocol=4))

    @property
    def is_a_file(self) -> bool:
        return self.kind in ("script", NOTEBOOK)

    def meaning(self) -> str:
        """The code without its comments and layout. A notebook is taken as it is."""
        return self.source if self.kind == NOTEBOOK else ast.dump(ast.parse(self.source))

    def command_line(self) -> list[str]:
        words = self.argv or [""]
        for name in self.in_argv:
            words = [word.replace(f"{{{name}}}", str(self.overrides[name])) for word in words]
        return words

    def credentials(self) -> set[str]:
        pairs = (*self.env.items(), *self.overrides.items())
        return {*self.secrets, *(found for pair in pairs for found in find_secrets(*pair))}

    def masker(self, also: Iterable[str] = ()) -> Masker:
        named = (os.environ, self.env, self.overrides, {"pip": self.pip})
        return Masker.of(*named, also=[*self.secrets, *also])


@dataclass
class Bundle:
    program: str
    ambient: str
    groups: list[dict[str, Any]]  # see values.pack
    submodules: list[str]
    local_modules: dict[str, dict[str, Any]]  # see modules.py
    labels: dict[str, str]  # a travelling function's file name -> the cell that defined it
    joins_early: bool  # TensorFlow values are restored before the code makes its strategy
    legacy_keras: bool  # the code trains with tf-keras
    why_plain: str  # what kept the job from being data-parallel, if anything
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # `--include`, by relative path
    folders: list[str] = field(default_factory=list)  # the empty ones
    # Those of a step. Its feeds become parcels once the steps before it have run.
    feeds: Feeds = field(default_factory=dict)
    parcels: list[StepInput] = field(default_factory=list)
    recipe: dict[str, dict[str, str]] = field(default_factory=dict)  # see flow.cache
    seed_label: str = ""  # sets its random numbers apart. `{run}` stands for the run's name

    @classmethod
    def read(cls, path: Path) -> Bundle:
        return cls(**json.loads(path.read_bytes()))

    @classmethod
    def of_commands(cls, program: Program, blobs: Blobs) -> Bundle:
        """A spec needs nothing from a notebook."""
        return cls(program.store(blobs), blobs.put(b""), [], [], {}, {}, False, False, "")

    def load_program(self, blobs: Blobs) -> Program:
        return Program(**Unpickler(io.BytesIO(blobs.read(self.program))).load())

    def digests(self) -> set[str]:
        digests = {self.program, self.ambient}
        digests.update(
            file["blob"] for file in (*self.local_modules.values(), *self.files.values())
        )
        for group in (*self.groups, *groups_in(self.parcels)):
            digests.update(digests_of(group))
        return digests


def share_secrets(programs: Collection[Program]) -> None:
    """A step may be fed what another holds as a credential, and has to mask it too."""
    secrets = sorted({secret for program in programs for secret in program.credentials()})
    for program in programs:
        program.secrets = secrets
