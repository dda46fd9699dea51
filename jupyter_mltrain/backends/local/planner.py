"""Plans a job for this machine."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
from pathlib import Path
from typing import Any

import psutil

from ...config.job import JobSpec, Role
from ...config.options import OPTIONS, OPTUNA, Scope
from ...config.settings import Settings
from ...errors import Error
from ...runtime import event_stream
from ..runners import Plan
from . import gpus, warm

MOST_PROCESSES = 64


def plan_job(spec: JobSpec, settings: Settings) -> tuple[Plan, list[event_stream.Event]]:
    workdir = Path(spec.folder, spec.options.workdir or "")
    _check_fits(spec, workdir)
    cores = _usable_cores()
    total = spec.at_once * sum(role.count * spec.processes(role) for role in spec.roles)
    replicas = [
        _replica(role, index, spec.processes(role), cores // total)
        for role in spec.roles
        for index in range(role.count)
    ]
    # A process that has started CUDA cannot fork, and macOS's libraries never can.
    forks = settings["warm"] and sys.platform == "linux" and not any(r.gpus for r in spec.roles)
    plan = {
        "engine": "local",
        "framework": spec.framework.name,
        "mode": spec.mode.value,
        "replicas": replicas,
        "retries": spec.options.retries,
        "timeout": spec.options.timeout,
        "workdir": str(workdir),
        "python": sys.executable,
        "import_path": spec.import_path,
        "warm_idle": settings["warm_idle"] if forks else None,
    }
    if spec.search:
        search = dataclasses.replace(spec.search, engine=OPTUNA)
        plan["search"] = search.to_json()
    if spec.search or spec.framework.is_plain_python:
        plan["preload"] = warm.safe_to_preload(spec.packages)
    return plan, _findings(spec, settings, cores)


def _replica(role: Role, index: int, processes: int, fair_threads: int) -> dict[str, Any]:
    threads = math.ceil(role.cpu / processes) if role.cpu else max(fair_threads, 1)
    return {
        "name": f"{role.name}-{index}",
        "role": role.name,
        "index": index,
        "processes": processes,
        "threads": min(threads, _usable_cores()),
        "gpus": role.gpus,
        "memory": role.memory_limit or role.memory,
    }


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _check_fits(spec: JobSpec, workdir: Path) -> None:
    if not workdir.is_dir():
        message = f"`--workdir` is {workdir}, which is not a folder."
        raise Error("bad-option", message, "Create it, or leave the option out.")
    replicas = spec.at_once * sum(role.count for role in spec.roles)
    if replicas > MOST_PROCESSES:
        raise Error(
            "too-large",
            f"The job has {replicas} replicas, and one machine runs at most {MOST_PROCESSES}.",
            f"Lower `--workers` or `{'--parallel' if spec.search else '--ps'}`.",
        )
    installed = psutil.virtual_memory().total
    for role in spec.roles:
        if (role.memory or 0) > installed:
            raise Error(
                "too-large",
                f"`--memory` gives a {role.name} {(role.memory or 0) / 2**30:,.1f} GiB, and this "
                f"machine has {installed / 2**30:,.1f} GiB.",
                "Ask for less, or leave the option out.",
            )
    needed = sum(role.count * role.gpus for role in spec.roles)
    if needed and needed > len(present := gpus.present()):
        shares = " and ".join(f"{r.count} {r.name} x {r.gpus}" for r in spec.roles if r.gpus)
        raise Error(
            "too-few-gpus",
            f"The job needs {needed} GPU{'s' * (needed > 1)} ({shares}), and this machine "
            f"has {len(present)}.",
            f"Lower `--gpus` or `--workers` to use {len(present)} in all."
            if present
            else "Leave `--gpus` out to train on the CPU, or check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES.",
        )


def _findings(spec: JobSpec, settings: Settings, cores: int) -> list[event_stream.Event]:
    findings = []
    ignored = [
        f"`{option.flag}`"
        for option in OPTIONS.values()
        if option.scope is Scope.CLUSTER
        and getattr(spec.options, option.name) != settings[option.name]
    ]
    if ignored:
        findings.append(
            event_stream.event(
                "finding",
                code="ignored-locally",
                message=f"A local run has no use for {', '.join(ignored)}.",
                hint="It has this machine's packages, files and environment.",
            )
        )
    asked = spec.at_once * sum(role.count * (role.cpu or 0) for role in spec.roles)
    if asked > cores:
        findings.append(
            event_stream.event(
                "finding",
                code="cores-shared",
                message=f"The replicas ask for {asked:g} cores, and share this machine's {cores}.",
                hint="Lower `--cpu`, or leave it out.",
            )
        )
    return findings
