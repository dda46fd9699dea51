"""Objects on the cluster that someone else has made."""

import json

from support import kube
from support.upstream import recorded

KATIBS = ("Experiment", "Trial", "Suggestion")


def their_job(name, code):
    container = {"name": "train", "image": kube.given("IMAGE_PLAIN")}
    pod = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    pod["containers"] = [{**container, "command": ["python3", "-uc", code]}]
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimit": 0}
    return kube.make("Job", name, "batch/v1", spec={**spec, "template": {"spec": pod}})


def restore_experiment(namespace, trace):
    """Katib's objects as they were when the trace ended."""
    last = {}
    for record in recorded(f"experiment-{trace}"):
        if (item := record.get("object")) and item["kind"] in KATIBS:
            last[item["kind"], item["metadata"]["name"]] = item, record["type"]
    for (kind, name), (item, change) in last.items():
        if change != "DELETED":
            namespace.apply(
                item | {"metadata": {"name": name, "labels": item["metadata"].get("labels", {})}}
            )
            status = json.dumps({"status": item["status"]})
            namespace.kubectl(
                "patch", kind, name, "--subresource=status", "--type=merge", "-p", status
            )


def restore_workflow(namespace, trace, until_phase=None):
    """The Workflow as it was when the trace ended, or when it first had that phase."""
    states = [r["object"] for r in recorded(trace) if r.get("object", {}).get("kind") == "Workflow"]
    chosen = next(
        (s for s in states if s.get("status", {}).get("phase", "") == until_phase), states[-1]
    )
    namespace.apply(chosen | {"metadata": {"name": chosen["metadata"]["name"]}})
    return chosen["metadata"]["name"]
