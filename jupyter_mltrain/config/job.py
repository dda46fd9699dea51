"""A job as a back end receives it, to make a plan of."""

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
    """The replicas of one role, and what each of them asks for."""

    name: str
    count: int
    gpus: int
    cpu: float | None
    memory: int | None
    cpu_limit: float | None
    memory_limit: int | None


@dataclass(frozen=True)
class JobSpec:
    """All that a back end needs to plan a job or a search."""

    name: str  # with a placeholder for its suffix
    framework: Framework
    roles: list[Role]  # the first replica of the first role is the chief
    mode: Mode
    options: Options
    folder: str  # where it was started from
    import_path: list[str]
    search: Search | None = None  # set if each trial of a search is such a job
    packages: tuple[str, ...] = ()  # the modules that the code is known to import
    image_for: Framework = frameworks.NONE  # in a step with no framework: that of the others

    @property
    def at_once(self) -> int:
        """How many copies of the job run at a time."""
        return self.search.parallel if self.search else 1

    def processes(self, role: Role) -> int:
        """Return the number of processes in each replica of the role."""
        has_one_for_each_gpu = self.mode is Mode.DATA_PARALLEL or self.framework.has_process_per_gpu
        if has_one_for_each_gpu and role.name in TRAINING_ROLES:
            return max(role.gpus, 1)
        return 1


def roles(options: Options, *, needs_chief: bool = False) -> list[Role]:
    """Return the roles that the options ask for, with the chief's first."""
    counts = {
        "chief": int(options.chief or needs_chief),
        "worker": options.workers,
        "ps": options.ps,
        "evaluator": int(options.evaluator),
    }
    for name in options.resources:
        if not counts[name]:
            flag = "--ps 1" if name == "ps" else f"--{name}"
            message = f"`--resources` names the role {name}, which this job does not have."
            raise Error("bad-option", message, f"Add `{flag}`, or remove those resources.")
    return [_role(name, count, options) for name, count in counts.items() if count]


def _role(name: str, count: int, options: Options) -> Role:
    """Return a role with the job's resources, except where `--resources` gives it others."""
    amounts: dict[str, Any] = {amount: getattr(options, amount) for amount in _AMOUNTS}
    amounts["gpus"] = 0 if name == "ps" else options.gpus
    amounts |= options.resources.get(name, {})
    role = Role(name, count, **amounts)
    _check_limits(role)
    return role


def _check_limits(role: Role) -> None:
    """Raise if the role's limit of cores or of memory is below its request."""
    for name in ("cpu", "memory"):
        request = getattr(role, name)
        limit = getattr(role, f"{name}_limit")
        if request and limit and limit < request:
            message = f"For a {role.name}, `--{name}-limit` is below `--{name}`."
            raise Error("bad-option", message, "Raise the limit, or leave it out.")
