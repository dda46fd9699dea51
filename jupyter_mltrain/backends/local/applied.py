"""A spec's job or search as processes on this machine, and what that leaves out."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from ...config import job as jobs
from ...config.options import LOCAL, OPTUNA, Options
from ...config.search import Search
from ...config.settings import Settings
from ...errors import Error
from ...manifests import checks, kinds, searches
from ...manifests.arguments import log_folder, mention_of, shown
from ...manifests.collector import EVENTS, FILE, Collector, in_a_shell
from ...manifests.document import Document, Node
from ...records.folder import Record
from ...runtime import frameworks
from ...runtime.bundle import Program
from ...runtime.execution.commands import Commands
from ...runtime.launch import Mode
from ..runners import Plan
from ..specs import Placement, SpecPlan, SpecRequest
from . import gpus
from .planner import plan_job

_MOST_RETRIES = 100
_SHOWN = ("engine", "replicas", "retries", "timeout", "search")


class LocalPlacement(Placement):
    where = "As processes on this machine"

    def __init__(self, document: Document, request: SpecRequest) -> None:
        if request.engine not in (None, LOCAL, OPTUNA):
            message = f"`--engine {request.options.engine}` needs a cluster, and this run is local."
            raise Error("engine-unavailable", message, "Add `--on cluster`.")
        self._document = document
        self._request = request

    def check(self, context: checks.Context) -> None:
        context.has_katib = context.has_operator = self._request.is_examined
        checks.check(self._document, context)

    def plan(self, name: str, search: Search | None, left_out: list[str]) -> SpecPlan:
        job = _LocalJob(self._document, self._request.companions, self._request.folder)
        plan = job.plan(name, search, self._request.settings)
        return SpecPlan(plan, [*job.left_out, *left_out], vars(job.commands))

    def describe(self, record: Record, program: Program) -> list[Any]:
        commands = {name: _as_shown(role) for name, role in program.commands["roles"].items()}
        plan = {key: record.plan[key] for key in _SHOWN if key in record.plan}
        return [{"kind": record.kind, "name": record.name, **plan, "commands": commands}]


def _as_shown(role: dict[str, Any]) -> Any:
    env = [{"name": name, "value": value} for name, value in role["env"]]
    return shown(
        Document({"command": role["words"], "env": env, "workingDir": role["folder"]}).root
    )


class _LocalJob:
    """The commands of a spec's job, and what running them as processes leaves out."""

    def __init__(self, document: Document, companions: list[Document], folder: Path) -> None:
        root, self._companions, self._folder = document.root, companions, folder
        self._is_search = document.kind == kinds.EXPERIMENT
        self._roles, self.left_out = kinds.roles_of(root), list[str]()
        if not self._roles:
            message = f"Only a cluster can run this {document.kind}."
            raise Error("engine-unavailable", message, "Add `--on cluster`.")
        self._job = kinds.job_of(root)
        self.commands = Commands(
            self._job["kind"].text,
            {role.name: self._command(root, role) for role in self._roles},
            kinds.processes_of(self._job, self._roles[0]),
            kinds.waits_for_all(self._job),
        )
        if self._is_search:
            self._collect(Collector.of(root["spec"]))
        elif told := log_folder(self._roles[0]):
            self.commands.event_folder = told.value

    def plan(self, name: str, search: Search | None, settings: Settings) -> Plan:
        needed = sum(role.count * role.gpus for role in self._roles)
        has_gpus = not needed or needed <= len(gpus.present())
        self._leave_out("the GPUs, of which this machine has too few", not has_gpus)
        commands = self.commands
        if search and (commands.metrics_file or commands.event_folder) and not commands.private:
            self._leave_out("parallel trials, which would share a folder", search.parallel > 1)
            search = dataclasses.replace(search, parallel=1)
        policy = kinds.run_policy(self._job)
        self._leave_out("`suspend`", policy["suspend"].value)
        self.left_out += kinds.beyond_its_replicas(self._job)
        restarts = any(role.restart_policy != "Never" for role in self._roles)
        options = Options(
            retries=min(max(policy["backoffLimit"].value or 0, 0), _MOST_RETRIES) * restarts,
            timeout=(
                policy["activeDeadlineSeconds"] or self._roles[0].pod["activeDeadlineSeconds"]
            ).value,
        )
        roles = [
            jobs.Role(r.name, r.count, r.gpus * has_gpus, None, None, None, None)
            for r in self._roles
        ]
        spec = jobs.JobSpec(
            name, frameworks.NONE, roles, Mode.PLAIN, options, str(self._folder), [], search
        )
        return plan_job(spec, settings)[0] | {"warm_idle": None}

    def _command(self, root: Node, role: kinds.Role) -> dict[str, Any]:
        container, pod = role.container, role.pod
        if not container["command"]:
            message = (
                f"{container.where}: It has no `command`, and only its image knows what to run."
            )
            raise Error("no-command", message, "Add one, or use `--on cluster`.")
        wanted = container["workingDir"].text
        folder = Path(wanted) if wanted and Path(wanted).is_dir() else self._folder
        self._leave_out(f"the image {container['image'].text}", container["image"])
        for mount in container["volumeMounts"]:
            self._leave_out(f"the volume at {mount['mountPath'].text}", True)
        self._leave_out(
            f"the folder {wanted} (it runs in {folder})", wanted and folder is self._folder
        )
        self._leave_out("the other containers", pod["initContainers"] or pod["containers"][1])
        self._leave_out(
            "limits on cores and memory",
            role.resources["limits"]["cpu"] or role.resources["limits"]["memory"],
        )
        self._leave_out("`envFrom`", container["envFrom"])
        command = {
            "words": [word.text for word in role.words],
            "env": [pair for variable in container["env"] if (pair := self._variable(variable))],
            "folder": str(folder),
        }
        return dict(searches.with_parameters(command, root)) if self._is_search else command

    def _variable(self, variable: Node) -> list[str] | None:
        name, reference = variable["name"].text, variable["valueFrom"]["configMapKeyRef"]
        if not variable["valueFrom"]:
            return [name, variable["value"].text]
        for root in (each.root for each in self._companions if each.kind == "ConfigMap"):
            if root["metadata"]["name"].text != reference["name"].text:
                continue
            if (value := root["data"][reference["key"].text]).value is not None:
                return [name, value.text.replace("$", "$$")]
            if not reference["optional"].value:
                message = f"{reference.where}: The ConfigMap has no key `{reference['key'].text}`."
                raise Error("bad-reference", message, "Add it, or correct the key.")
        self._leave_out(f"the variable {name} (`--env` gives it)", name not in os.environ)
        return None

    def _collect(self, collector: Collector) -> None:
        if collector.wraps_command:  # Katib wraps only the leading pods, and they share a role
            role = self.commands.roles[self._roles[0].name]
            role["words"] = in_a_shell(role["words"])
        self.commands.metrics_file = collector.path if collector.kind == FILE else None
        self.commands.event_folder = collector.path if collector.kind == EVENTS else None
        self.commands.private = (
            mention_of(collector.path, self._roles[0]) if collector.path else None
        )
        private = self.commands.private
        self._leave_out(f"writing to {private} (each trial has its own)", private)

    def _leave_out(self, what: str, applies: object) -> None:
        if applies and what not in self.left_out:
            self.left_out.append(what)
