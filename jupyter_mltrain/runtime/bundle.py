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

# The fields of `Program` and `Bundle` that are stored under another key than their name.
_STORED_KEYS = {"condition_item": "gate_of", "global_state": "ambient", "step_inputs": "parcels"}
_FIELD_NAMES = {key: name for name, key in _STORED_KEYS.items()}


def _renamed(values: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in values.items()}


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
    examples: dict[str, Any] = field(default_factory=dict)  # whose types typed values follow
    out: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    pip: list[str] = field(default_factory=list)
    pip_if_missing: dict[str, str] = field(default_factory=dict)  # a module -> what provides it
    same_versions: dict[str, str] = field(default_factory=dict)  # packages whose objects travel
    # What earlier cells set up that does not travel. See values.left_behind.
    left_behind: list[dict[str, str]] = field(default_factory=list)
    starts_programs: bool = False  # as far as its text shows
    starts_runs: bool = False  # of ours
    is_step: bool = False
    # A step's outputs, even if they seem unchanged.
    assigns: list[str] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)  # what a step assigns, and may then delete
    unchangeable: list[str] = field(default_factory=list)  # inputs that an item must not change
    # In a step's condition: the name of the step's item, or "" with no `--for-each`.
    condition_item: str | None = None
    objects: list[dict[str, Any]] = field(default_factory=list)  # a spec, then what came with it
    commands: dict[str, Any] = field(default_factory=dict)  # see commands.Commands

    def store(self, blobs: Blobs) -> str:
        """Store the program as a blob, and return its digest."""
        return blobs.put(pickle.dumps(_renamed(vars(self), _STORED_KEYS), protocol=4))

    @property
    def is_a_file(self) -> bool:
        return self.kind in ("script", NOTEBOOK)

    def meaning(self) -> str:
        """Return the code without its comments and layout. A notebook is taken as it is."""
        return self.source if self.kind == NOTEBOOK else ast.dump(ast.parse(self.source))

    def command_line(self) -> list[str]:
        """Return the code's `sys.argv`, with the parameters' values filled in."""
        words = self.argv or [""]
        for name in self.in_argv:
            words = [word.replace(f"{{{name}}}", str(self.overrides[name])) for word in words]
        return words

    def credentials(self) -> set[str]:
        """Return its known secrets, and those among its variables and parameters."""
        found = set(self.secrets)
        for name, value in [*self.env.items(), *self.overrides.items()]:
            found.update(find_secrets(name, value))
        return found

    def masker(self, also: Iterable[str] = ()) -> Masker:
        """Return a masker of its secrets, of those in the environment, and of `also`."""
        named = (os.environ, self.env, self.overrides, {"pip": self.pip})
        return Masker.of(*named, also=[*self.secrets, *also])


@dataclass
class Bundle:
    """The manifest of a job's inputs."""

    program: str  # the digest of the `Program`
    global_state: str  # its digest
    groups: list[dict[str, Any]]  # see values.pack
    submodules: list[str]
    local_modules: dict[str, dict[str, Any]]  # see execution.modules
    labels: dict[str, str]  # a travelling function's file name -> the cell that defined it
    joins_early: bool  # TensorFlow values are restored before the code makes its strategy
    legacy_keras: bool  # the code trains with tf-keras
    why_plain: str  # what kept the job from being data-parallel, if anything
    reads_its_rank: bool = False  # so the code may give each worker other rows
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # `--include`, by relative path
    folders: list[str] = field(default_factory=list)  # the empty ones
    code: str = ""  # the digest of all its source as one text, with secrets masked
    # Only for a step. Its feeds become step inputs once the steps before it have run.
    feeds: Feeds = field(default_factory=dict)
    step_inputs: list[StepInput] = field(default_factory=list)
    recipe: dict[str, dict[str, str]] = field(default_factory=dict)  # see pipelines.cache
    seed_label: str = ""  # sets its random numbers apart. `{run}` stands for the run's name
    resumed: dict[str, dict[str, Any]] = field(default_factory=dict)  # see runtime.resumed

    @classmethod
    def read(cls, path: Path) -> Bundle:
        return cls(**_renamed(json.loads(path.read_bytes()), _FIELD_NAMES))

    def to_json(self) -> dict[str, Any]:
        return _renamed(vars(self), _STORED_KEYS)

    @classmethod
    def of_commands(cls, program: Program, blobs: Blobs) -> Bundle:
        """Return the bundle of a spec, which needs nothing from a notebook."""
        return cls(
            program=program.store(blobs),
            global_state=blobs.put(b""),
            groups=[],
            submodules=[],
            local_modules={},
            labels={},
            joins_early=False,
            legacy_keras=False,
            why_plain="",
        )

    def load_program(self, blobs: Blobs) -> Program:
        stored = Unpickler(io.BytesIO(blobs.read(self.program))).load()
        return Program(**_renamed(stored, _FIELD_NAMES))

    def digests(self) -> set[str]:
        """Return the digest of every blob that it points to."""
        digests = {self.program, self.global_state}
        if self.code:
            digests.add(self.code)
        for file in (*self.local_modules.values(), *self.files.values()):
            digests.add(file["blob"])
        for group in (*self.groups, *groups_in(self.step_inputs)):
            digests.update(digests_of(group))
        for entry in self.resumed.values():
            digests.update([entry["curves"], *(digest for _, digest, _ in entry["files"])])
        return digests


def share_secrets(programs: Collection[Program]) -> None:
    """Give every step the secrets of all, as one may be given what another holds as a secret."""
    secrets = sorted({secret for program in programs for secret in program.credentials()})
    for program in programs:
        program.secrets = secrets
