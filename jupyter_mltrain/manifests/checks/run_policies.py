"""Checks how the operator restarts and ends a TFJob or a PyTorchJob."""

from __future__ import annotations

from .. import kinds
from ..document import Edit, Node
from ..kinds import Role

_SUGGESTED_BACKOFF_LIMIT = 3


def check(root: Node, roles: list[Role]) -> None:
    """Warn of restarts that never stop, deadlines that never fire and pods that never end."""
    job = kinds.job_of(root)
    run_policy = job["spec"]["runPolicy"]
    for role in roles:
        _check_pod_restart_policy(role)
        _check_endless_restarts(role, run_policy["backoffLimit"], is_chief=role is roles[0])
    _check_deadline(run_policy["activeDeadlineSeconds"], roles)
    # Katib deletes a trial's job, and its pods with it, unless the template says to retain it.
    if root is job or root["spec"]["trialTemplate"]["retain"].value:
        _check_parameter_servers(run_policy["cleanPodPolicy"], roles)


def _check_pod_restart_policy(role: Role) -> None:
    """Warn of a pod's `restartPolicy` that the operator replaces with the role's."""
    policy = role.pod["restartPolicy"]
    if policy and policy.text != role.restart_policy:
        message = (
            f"The pod's `{policy.text}` has no effect: the role's `{role.restart_policy}` wins."
        )
        policy.warn(
            "restart-policy", message, "Remove it, or give it to the role.", policy.remove()
        )


def _check_endless_restarts(role: Role, limit: Node, *, is_chief: bool) -> None:
    """Warn of a role whose pods can restart without limit."""
    policy = role.node["restartPolicy"]
    edits: list[Edit] = []
    if role.restart_policy == "ExitCode":
        message = "Under `ExitCode`, a pod that runs out of memory is made again without limit."
        hint = "Use `OnFailure` with a `backoffLimit`, or `Never`."
        edits.append(policy.set("OnFailure"))
    elif role.restart_policy == "Always" and is_chief:
        message = "Under `Always`, code that has finished starts again, so the job cannot succeed."
        hint = "Use `OnFailure` or `Never`."
        edits.append(policy.set("OnFailure"))
    elif role.restart_policy != "Never" and not limit:
        message = f"With `{role.restart_policy}` and no limit, code that fails restarts for ever."
        hint = "The job says Running meanwhile. Set `spec.runPolicy.backoffLimit`."
    else:
        return
    if not limit:
        edits.append(limit.set(_SUGGESTED_BACKOFF_LIMIT))
    policy.warn("restarts-for-ever", message, hint, *edits)


def _check_deadline(deadline: Node, roles: list[Role]) -> None:
    """Warn of a job's deadline that its pods do not have too."""
    unlimited_pods = [role.pod for role in roles if not role.pod["activeDeadlineSeconds"]]
    if deadline and unlimited_pods:
        message = "The operator has no timer: this deadline fires only when something else happens."
        edits = [pod["activeDeadlineSeconds"].set(deadline.value) for pod in unlimited_pods]
        deadline.warn("deadline-ignored", message, "Give it to each pod's `spec` too.", *edits)


def _check_parameter_servers(clean_pod_policy: Node, roles: list[Role]) -> None:
    """Warn of parameter servers that nothing removes when the job ends."""
    if clean_pod_policy.text not in ("", "None"):
        return
    for role in roles:
        if role.name == "ps":
            held = "GPUs" if role.gpus else "cores and memory"
            message = (
                f"Parameter servers never exit, and keep their {held} after the job has ended."
            )
            hint = "Set `spec.runPolicy.cleanPodPolicy` to `Running`."
            role.node.warn("ps-never-ends", message, hint, clean_pod_policy.set("Running"))
