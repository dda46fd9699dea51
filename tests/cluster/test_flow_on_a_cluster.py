"""Branches, loops, `del`, metrics and `--require` in pods, and the Workflow that they become."""

import json

import pytest
import yaml
from support import kube
from support.runs import failure_of
from support.waiting import until

import jupyter_mltrain as mlt


def steps(bar):
    report = "import jupyter_mltrain as mlt\ntotal = sum(seen)\nmlt.log(total=total)"
    return [
        mlt.step("seen, spare = [], 1", "make"),
        mlt.step("w = 10", "left", when="not spare"),
        mlt.step("w = 20; del spare", "right", when="spare", after="left"),
        mlt.step("seen.append(w + n)", "loop", for_each="n=[1, 2]"),
        mlt.step(report, "report", require=f"total > {bar}"),
    ]


@pytest.mark.thorough
@pytest.mark.parametrize("engine", ["direct", "argo"])
def test_values_flow_as_in_a_notebook(engine, namespace, monkeypatch):
    if engine == "argo":
        if not kube.has_argo():
            pytest.skip("The cluster has no Argo.")
        namespace.add_claim("shared")
        monkeypatch.setenv("MLTRAIN_STORE", "pvc://shared")
    run = mlt.pipeline(steps(bar=50), engine=engine)

    assert "`total > 50` is false: `total` is 43." in failure_of(run).message
    assert (dict(run.outputs), run.history) == ({"w": 20, "seen": [21, 22]}, {"total": [43]})
    run.delete()


@kube.alone
def test_argo_is_told_to_join_branches_and_to_run_items_in_turn(namespace, capsys):
    if kube.has_argo():
        pytest.skip("The cluster has a controller.")
    namespace.add_claim("shared")
    with kube.schemas("workflows", "cronworkflows", group="argoproj.io", folder="argo-v4/"):
        mlt.pipeline(steps(bar=0), engine="argo", store="pvc://shared", dry_run=True)
    workflow = next(yaml.safe_load_all(capsys.readouterr().out))
    templates = {each["name"]: each for each in workflow["spec"]["templates"]}
    depends = {task["name"]: task.get("depends") for task in templates["pipeline"]["dag"]["tasks"]}

    def not_failed(*tasks):
        return [f"({task}.Succeeded || {task}.Skipped || {task}.Omitted)" for task in tasks]

    assert depends["right-if"].split(" && ") == [
        "make.Succeeded",
        *not_failed("make", "left-if", "left"),
    ]
    assert depends["loop-if"].split(" && ") == [
        "make.Succeeded",
        *not_failed("make", "left-if", "left", "right-if", "right"),
        "(left.Succeeded || right.Succeeded)",
    ]
    assert templates["loop-each"]["parallelism"] == 1


def run_task(namespace, workflow, task):
    """Run the pod that Argo would make for a task, to its end."""
    name = workflow["metadata"]["name"]
    key = task.rstrip("0123456789").rstrip("-")
    [template] = [each for each in workflow["spec"]["templates"] if each["name"] == f"{key}-run"]
    variables = {
        "workflow.name": name,
        "inputs.parameters.task": task,
        "inputs.parameters.name": f"{name}-{task}",
    }
    text = json.dumps(template)
    for variable, value in variables.items():
        text = text.replace("{{" + variable + "}}", value)
    template = json.loads(text)
    spec = json.loads(template.get("podSpecPatch", "{}")) | {
        "containers": [template["container"]],
        "volumes": template["volumes"],
        "restartPolicy": "Never",
    }
    metadata = template["metadata"] | {"name": f"{name}-{task}"}
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def phase():
        [pod] = [
            pod for pod in namespace.get("pods") if pod["metadata"]["name"] == metadata["name"]
        ]
        return pod["status"]["phase"]

    until(lambda: phase() in ("Succeeded", "Failed"))


@kube.alone
@pytest.mark.thorough
def test_the_pods_of_a_workflow_pass_the_values_on_by_themselves(namespace):
    if kube.has_argo():
        pytest.skip("The cluster has a controller.")
    namespace.add_claim("shared")
    with kube.schemas("workflows", "cronworkflows", group="argoproj.io", folder="argo-v4/"):
        run = mlt.pipeline(steps(bar=50), engine="argo", store="pvc://shared")
        running = json.dumps({"status": {"phase": "Running"}})
        namespace.kubectl("patch", "workflow", run.name, "--type=merge", "--patch", running)
        [workflow] = namespace.get("workflows")
        for task in (
            "make",
            "left-if",
            "right-if",
            "right",
            "loop-if",
            "loop-1",
            "loop-2",
            "report",
        ):
            run_task(namespace, workflow, task)

        assert "`total > 50` is false: `total` is 43." in failure_of(run).message
        assert dict(run.outputs) == {"w": 20, "seen": [21, 22]}
        run.delete()
