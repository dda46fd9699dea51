"""A job as an engine receives it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..errors import Error
from ..runtime.launch import Mode
from .options import Options


@dataclass(frozen=True)
class Role:
    name: str
    count: int
    gpus: int
    cpu: float | None
    memory: int | None


@dataclass(frozen=True)
class JobSpec:
    roles: list[Role]  # the first replica of the first role leads
    mode: Mode
    options: Options
    folder: str  # where it was started from
    import_path: list[str]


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
    result = []
    for name, count in counts.items():
        shared = {"gpus": 0 if name == "ps" else options.gpus}
        amounts: dict[str, Any] = {**shared, "cpu": options.cpu, "memory": options.memory}
        if count:
            result.append(Role(name, count, **amounts | options.resources.get(name, {})))
    return result
