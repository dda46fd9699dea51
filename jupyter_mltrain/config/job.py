"""A job as an engine receives it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..errors import Error
from ..runtime import frameworks
from ..runtime.frameworks import Framework
from ..runtime.job_config import Mode
from ..runtime.launch import TRAINING_ROLES
from .options import Options
from .search import Search

_AMOUNTS = ("cpu", "memory", "cpu_limit", "memory_limit")


@dataclass(frozen=True)
class Role:
    name: str
    count: int
    gpus: int
    cpu: float | None
    memory: int | None
    cpu_limit: float | None
    memory_limit: int | None


@dataclass(frozen=True)
class JobSpec:
    name: str  # with a placeholder for its suffix
    framework: Framework
    roles: list[Role]  # the first replica of the first role leads
    mode: Mode
    options: Options
    folder: str  # where it was started from
    import_path: list[str]
    search: Search | None = None  # if the job is each of its trials
    packages: tuple[str, ...] = ()  # the modules that the code is known to import
    image_for: Framework = frameworks.NONE  # in a step with no framework: that of the others

    @property
    def at_once(self) -> int:
        return self.search.parallel if self.search else 1

    def processes(self, role: Role) -> int:
        """In each replica of the role."""
        has_one_for_each_gpu = self.mode is Mode.DATA_PARALLEL or self.framework.has_process_per_gpu
        return max(role.gpus, 1) if has_one_for_each_gpu and role.name in TRAINING_ROLES else 1


def roles(options: Options, *, needs_chief: bool = False) -> list[Role]:
    counts = {
        "chief": int(options.chief or needs_chief),
        "worker": options.workers,
        "ps": options.ps,
        "evaluator": int(options.evaluator),
    }
    for name in options.resources:
        if not counts[name]:
            raise Error(
                "bad-option",
                f"`--resources` names the role {name}, which this job does not have.",
                f"Add `--{name}{' 1' if name == 'ps' else ''}`, or remove those resources.",
            )
    shared = {name: getattr(options, name) for name in _AMOUNTS}
    result = []
    for name in filter(counts.get, counts):
        amounts: dict[str, Any] = {**shared, "gpus": 0 if name == "ps" else options.gpus}
        result.append(Role(name, counts[name], **amounts | options.resources.get(name, {})))
        _check_limits(result[-1])
    return result


def _check_limits(role: Role) -> None:
    for name in ("cpu", "memory"):
        asked, limit = getattr(role, name), getattr(role, f"{name}_limit")
        if asked and limit and limit < asked:
            message = f"For a {role.name}, `--{name}-limit` is below `--{name}`."
            raise Error("bad-option", message, "Raise the limit, or leave it out.")
