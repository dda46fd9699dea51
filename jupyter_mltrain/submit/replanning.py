"""Plans stored work again, with other resources."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..backends import registry
from ..backends.base import Image
from ..capture import distribution
from ..config import job, settings
from ..config.job import JobSpec
from ..config.options import OPTIONS, Options
from ..records.plans import KubernetesPlan, LocalPlan, Plan, Work
from ..runtime import frameworks
from ..runtime.bundle import Bundle, Program
from ..runtime.events import Finding
from ..runtime.frameworks import Framework
from ..runtime.frameworks.planning import Clues
from ..runtime.job_config import Mode

# The options that change nothing in what was captured.
RESOURCE_OPTIONS = (
    *("workers", "gpus", "cpu", "memory", "memory_limit", "resources", "retries", "timeout"),
    *("stall_after", "allow", "store", "results_size", "cpu_limit", "gpu_resource", "shm"),
    *("node_selector", "toleration", "queue", "start_timeout"),
)


def replan(
    work: Work,
    bundle: Bundle,
    program: Program,
    changes: Mapping[str, Any],
    *,
    name: str,
    has_fit: bool,
    image_for: Framework,
) -> tuple[Work, list[Finding]]:
    """Return the work with these parsed options changed. The bundle and the program follow it."""
    plan = work.plan
    stored = dict(work.options)
    for option, value in changes.items():
        stored[option] = stored.get(option, {}) | value if isinstance(value, dict) else value
    folder, options = _options_of(stored, plan, program)
    framework = frameworks.named(plan.config.framework)
    mode = _mode(framework, options, plan, bundle, program, has_fit=has_fit)
    bundle.joins_early = bundle.joins_early and mode is Mode.PLAIN
    spec = JobSpec(
        name=name,
        framework=framework,
        roles=job.roles(options, needs_chief="chief" in plan.counts),
        mode=mode,
        options=options,
        folder=folder,
        import_path=plan.import_path if isinstance(plan, LocalPlan) else [],
        search=plan.search,
        packages=tuple(plan.preload) if isinstance(plan, LocalPlan) else (),
        image_for=image_for,
    )
    backend = registry.of_plan(plan)
    new_plan, findings = backend.plan(spec, settings.load(Path(folder)))
    if new_plan.gpus and not plan.gpus and backend.image_of(options, new_plan) is Image.DEFAULT:
        program.pip += framework.gpu_packages()
    return dataclasses.replace(work, options=stored, plan=new_plan), findings


def _options_of(stored: dict[str, Any], plan: Plan, program: Program) -> tuple[str, Options]:
    """Return the folder that a run was started in, and its options as they were given there."""
    values = {name: value for name, value in stored.items() if name in OPTIONS}
    # A record has its secrets masked.
    values["env"] = {name: program.env.get(name, "") for name in values.get("env", {})}
    if isinstance(plan, LocalPlan):
        values["workdir"] = None  # it is a part of the plan's
        return plan.workdir, Options(**values)
    plan = KubernetesPlan.of(plan)
    values |= {"context": plan.target.context, "namespace": plan.target.namespace}
    if values.get("pod_template"):
        values["pod_template"] = str(Path(plan.moved_from, values["pod_template"]))
    return plan.moved_from, Options(**values)


def _mode(
    framework: Framework,
    options: Options,
    plan: Plan,
    bundle: Bundle,
    program: Program,
    *,
    has_fit: bool,
) -> Mode:
    """Return how the processes work together now. Raise if so many cannot."""
    if bundle.why_plain:  # which no number of workers changes
        return plan.config.mode
    words = {"keras", "fit"} if has_fit else set()
    if options.evaluator:  # the code was found to have a branch for it
        words.add("evaluator")
    return distribution.decide(framework, options, Clues(words, given_env=program.env)).mode
