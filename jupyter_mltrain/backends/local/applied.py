"""Runs a spec's job or search as processes on this machine, and says what that leaves out."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from ...config.job import JobSpec, Role
from ...config.options import LOCAL, OPTUNA, Options
from ...config.search import Search
from ...config.settings import Settings
from ...errors import Error
from ...manifests import checks, kinds, searches
from ...manifests.arguments import log_folder, mention_of, shown
from ...manifests.collector import EVENTS, FILE, Collector, in_a_shell
from ...manifests.document import Document, Node
from ...records.folder import Record
from ...records.plans import LocalPlan
from ...runtime import frameworks, open_ports
from ...runtime.bundle import Program
from ...runtime.execution.commands import Commands
from ...runtime.job_config import Mode
from ...runtime.ports import system
from ..specs import Placement, SpecPlan, SpecRequest
from . import gpus
from .planner import plan_job

_MOST_RETRIES = 100
_SHOWN_KEYS = ("engine", "replicas", "retries", "timeout", "search")


class LocalPlacement(Placement):
    """One spec on this machine."""

    where = "As processes on this machine"

    def __init__(self, document: Document, request: SpecRequest) -> None:
        if request.engine not in (None, LOCAL, OPTUNA):
            message = f"`--engine {request.options.engine}` needs a cluster, and this run is local."
            raise Error("engine-unavailable", message, "Add `--on cluster`.")
        self._document = document
        self._request = request

    def check(self, context: checks.Context) -> None:
        context.has_katib = self._request.is_examined
        context.has_operator = self._request.is_examined
        checks.check(self._document, context)

    def plan(self, name: str, search: Search | None, left_out: list[str]) -> SpecPlan:
        job = _LocalJob(self._document, self._request.companions, self._request.folder)
        plan = job.plan(name, search, self._request.settings, self._request.options.allow)
        return SpecPlan(plan, job.left_out + left_out, vars(job.commands))

    def describe(self, record: Record, program: Program) -> list[Any]:
        commands = {name: _as_shown(role) for name, role in program.commands["roles"].items()}
        whole_plan = LocalPlan.of(record.plan).for_dry_run()
        plan = {key: whole_plan[key] for key in _SHOWN_KEYS if key in whole_plan}
        return [{"kind": record.kind, "name": record.name, **plan, "commands": commands}]


def _as_shown(role: dict[str, Any]) -> Any:
    """Return a role's command in the form of a container, for `--dry-run` to print."""
    env = [{"name": name, "value": value} for name, value in role["env"]]
    container = Document({"command": role["words"], "env": env, "workingDir": role["folder"]})
    return shown(container.root)


class _LocalJob:
    """The commands of a spec's job, and what running them as processes leaves out."""

    def __init__(self, document: Document, companions: list[Document], folder: Path) -> None:
        root = document.root
        self.left_out: list[str] = []
        self._companions = companions
        self._folder = folder
        self._is_search = document.kind == kinds.EXPERIMENT
        self._roles = kinds.roles_of(root)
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
            self._use_collector(Collector.of(root["spec"]))
        elif event_folder := log_folder(self._roles[0]):
            self.commands.event_folder = event_folder.value

    def plan(
        self, name: str, search: Search | None, settings: Settings, allow: list[str]
    ) -> LocalPlan:
        """Plan the job, or the search whose trials it is, and add to `left_out`."""
        gpus_needed = sum(role.count * role.gpus for role in self._roles)
        has_gpus = not gpus_needed or gpus_needed <= len(gpus.present())
        if not has_gpus:
            self._leave_out("the GPUs, of which this machine has too few")
        writes_metrics = bool(self.commands.metrics_file or self.commands.event_folder)
        if search and search.parallel > 1 and writes_metrics and not self.commands.private:
            self._leave_out("parallel trials, which would share a folder")
            search = dataclasses.replace(search, parallel=1)
        policy = kinds.run_policy(self._job)
        if policy["suspend"].value:
            self._leave_out("`suspend`")
        self.left_out += kinds.ignored_counts(self._job)
        options = dataclasses.replace(self._options(policy), allow=allow)
        roles = [
            Role(role.name, role.count, role.gpus if has_gpus else 0, None, None, None, None)
            for role in self._roles
        ]
        folder = str(self._folder)
        spec = JobSpec(name, frameworks.NONE, roles, Mode.PLAIN, options, folder, [], search)
        if self.commands.is_told_of_peers(sum(role.count for role in roles)):
            open_ports.require_consent(allow, system.why_unavailable())
        plan, _ = plan_job(spec, settings)
        return dataclasses.replace(plan, warm_idle=None)

    def _options(self, policy: Node) -> Options:
        """Return the retries and the timeout that the spec asks for, as options."""
        retries = 0
        if any(role.restart_policy != "Never" for role in self._roles):
            backoff_limit = int(policy["backoffLimit"].value or 0)
            retries = min(max(backoff_limit, 0), _MOST_RETRIES)
        deadline = policy["activeDeadlineSeconds"] or self._roles[0].pod["activeDeadlineSeconds"]
        return Options(retries=retries, timeout=deadline.value)

    def _command(self, root: Node, role: kinds.Role) -> dict[str, Any]:
        """Return the words, the environment and the folder of a role's process."""
        container = role.container
        if not container["command"]:
            message = (
                f"{container.where}: It has no `command`, and only its image knows what to run."
            )
            raise Error("no-command", message, "Add one, or use `--on cluster`.")
        wanted = container["workingDir"].text
        has_wanted_folder = bool(wanted) and Path(wanted).is_dir()
        folder = Path(wanted) if has_wanted_folder else self._folder
        if container["image"]:
            self._leave_out(f"the image {container['image'].text}")
        for mount in container["volumeMounts"]:
            self._leave_out(f"the volume at {mount['mountPath'].text}")
        if wanted and not has_wanted_folder:
            self._leave_out(f"the folder {wanted} (it runs in {folder})")
        if role.pod["initContainers"] or role.pod["containers"][1]:
            self._leave_out("the other containers")
        if role.resources["limits"]["cpu"] or role.resources["limits"]["memory"]:
            self._leave_out("limits on cores and memory")
        if container["envFrom"]:
            self._leave_out("`envFrom`")
        variables = [self._variable(variable) for variable in container["env"]]
        command = {
            "words": [word.text for word in role.words],
            "env": [pair for pair in variables if pair],
            "folder": str(folder),
        }
        return dict(searches.with_parameters(command, root)) if self._is_search else command

    def _variable(self, variable: Node) -> list[str] | None:
        """Return a variable's name and value, or None if only a cluster has its value."""
        name = variable["name"].text
        if not variable["valueFrom"]:
            return [name, variable["value"].text]
        reference = variable["valueFrom"]["configMapKeyRef"]
        config_maps = [each.root for each in self._companions if each.kind == "ConfigMap"]
        for config_map in config_maps:
            if config_map["metadata"]["name"].text != reference["name"].text:
                continue
            entry = config_map["data"][reference["key"].text]
            if entry.value is not None:
                return [name, entry.text.replace("$", "$$")]
            if not reference["optional"].value:
                message = f"{reference.where}: The ConfigMap has no key `{reference['key'].text}`."
                raise Error(
                    "bad-reference", message, "Add the key to the ConfigMap, or correct its name."
                )
        if name not in os.environ:
            self._leave_out(f"the variable {name} (`--env` gives it)")
        return None

    def _use_collector(self, collector: Collector) -> None:
        """Have the commands read a trial's metrics from where Katib's collector would."""
        commands = self.commands
        if collector.wraps_command:  # Katib wraps only the primary pods, and they share a role
            role = commands.roles[self._roles[0].name]
            role["words"] = in_a_shell(role["words"])
        commands.metrics_file = collector.path if collector.kind == FILE else None
        commands.event_folder = collector.path if collector.kind == EVENTS else None
        commands.private = mention_of(collector.path, self._roles[0]) if collector.path else None
        if commands.private:
            self._leave_out(f"writing to {commands.private} (each trial has its own)")

    def _leave_out(self, what: str) -> None:
        if what not in self.left_out:
            self.left_out.append(what)
