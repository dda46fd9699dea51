"""Plans a job for this machine."""

from __future__ import annotations

import dataclasses
import math
import sys
from pathlib import Path

import psutil

from ...config.job import JobSpec, Role
from ...config.options import OPTIONS, OPTUNA, Scope
from ...config.settings import Settings
from ...errors import Error
from ...records.plans import LocalPlan, job_config
from ...runtime.events import Finding
from ...runtime.job_config import ReplicaPlan
from ...runtime.ports import system
from ...runtime.scaling import usable_cores
from .. import ports
from . import gpus, warm

_MOST_REPLICAS = 64
_GIB = 2**30


def plan_job(spec: JobSpec, settings: Settings) -> tuple[LocalPlan, list[Finding]]:
    """Return the plan of a job or a search, and the findings about it. Raise if it cannot fit."""
    workdir = Path(spec.folder, spec.options.workdir or "")
    _check_workdir(workdir)
    _check_replica_count(spec)
    _check_memory(spec)
    _check_gpus(spec)
    ports.check_can_be_closed(spec, system.why_unavailable())
    cores = usable_cores()
    process_count = spec.at_once * sum(role.count * spec.processes(role) for role in spec.roles)
    replicas = [
        _plan_replica(role, index, spec.processes(role), cores // process_count)
        for role in spec.roles
        for index in range(role.count)
    ]
    has_gpus = any(role.gpus for role in spec.roles)
    preloads = spec.search is not None or spec.framework.is_plain_python
    plan = LocalPlan(
        replicas=replicas,
        config=job_config(spec.options, spec.framework.name, spec.mode, is_local=True),
        search=dataclasses.replace(spec.search, engine=OPTUNA) if spec.search else None,
        workdir=str(workdir),
        python=sys.executable,
        import_path=spec.import_path,
        warm_idle=warm.idle_seconds(settings, has_gpus=has_gpus),
        preload=warm.safe_to_preload(spec.packages) if preloads else [],
    )
    return plan, _findings(spec, settings, cores)


def _plan_replica(role: Role, index: int, processes: int, fair_threads: int) -> ReplicaPlan:
    """Plan one replica. Without `--cpu`, each of its processes gets `fair_threads`."""
    threads = math.ceil(role.cpu / processes) if role.cpu else max(fair_threads, 1)
    return ReplicaPlan(
        name=f"{role.name}-{index}",
        role=role.name,
        index=index,
        processes=processes,
        threads=min(threads, usable_cores()),
        gpus=role.gpus,
        memory=role.memory_limit or role.memory,
    )


def _check_workdir(workdir: Path) -> None:
    if not workdir.is_dir():
        message = f"`--workdir` is {workdir}, which is not a folder."
        raise Error("bad-option", message, "Create it, or leave the option out.")


def _check_replica_count(spec: JobSpec) -> None:
    count = spec.at_once * sum(role.count for role in spec.roles)
    if count > _MOST_REPLICAS:
        message = f"The job has {count} replicas, and one machine runs at most {_MOST_REPLICAS}."
        other_option = "--parallel" if spec.search else "--ps"
        raise Error("too-large", message, f"Lower `--workers` or `{other_option}`.")


def _check_memory(spec: JobSpec) -> None:
    installed = psutil.virtual_memory().total
    for role in spec.roles:
        if role.memory and role.memory > installed:
            message = (
                f"`--memory` gives a {role.name} {role.memory / _GIB:,.1f} GiB, and this "
                f"machine has {installed / _GIB:,.1f} GiB."
            )
            raise Error("too-large", message, "Ask for less, or leave the option out.")


def _check_gpus(spec: JobSpec) -> None:
    needed = sum(role.count * role.gpus for role in spec.roles)
    if not needed:
        return
    present = len(gpus.present())
    if needed <= present:
        return
    noun = "GPUs" if needed > 1 else "GPU"
    shares = " and ".join(f"{r.count} {r.name} x {r.gpus}" for r in spec.roles if r.gpus)
    message = f"The job needs {needed} {noun} ({shares}), and this machine has {present}."
    if present:
        hint = f"Lower `--gpus` or `--workers` to use {present} in all."
    else:
        hint = (
            "Leave `--gpus` out to train on the CPU, or check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES."
        )
    raise Error("too-few-gpus", message, hint)


def _findings(spec: JobSpec, settings: Settings, cores: int) -> list[Finding]:
    """Return findings about what the job asks for and will not get here."""
    findings = []
    ignored = [
        f"`{option.flag}`"
        for option in OPTIONS.values()
        if option.scope is Scope.CLUSTER
        and getattr(spec.options, option.name) != settings[option.name]
    ]
    if ignored:
        message = f"A local run ignores {', '.join(ignored)}."
        hint = (
            "It uses this machine's packages, files and environment. Add `--on cluster` to run "
            "it on a cluster."
        )
        findings.append(Finding("ignored-locally", message, hint))
    asked = spec.at_once * sum(role.count * (role.cpu or 0) for role in spec.roles)
    if asked > cores:
        message = f"The replicas ask for {asked:g} cores, and share this machine's {cores}."
        findings.append(Finding("cores-shared", message, "Lower `--cpu`, or leave it out."))
    return findings
