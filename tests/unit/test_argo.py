"""Tests the reading of Workflows, with traces of real Argo controllers and upstream manifests."""

import base64
import gzip
import json

import pytest
import yaml
from support.replays import replay_workflow
from support.upstream import shared

from jupyter_mltrain.backends.kubernetes.argo import foreign, graph

both_versions = pytest.mark.parametrize("version", ["", "-v4"])


def shape(nodes):
    """Return the titles of the steps that each step waits for, by its own title."""
    return {node.title: sorted(nodes[key].title for key in node.after) for node in nodes.values()}


@both_versions
@pytest.mark.parametrize(
    ("trace", "not_succeeded", "words"),
    [
        ("five-empty-steps", {}, None),
        ("experiment-step", {}, None),
        ("fan-out-retry-skip", {"publish": "Skipped", "announce": "Skipped"}, None),
        ("step-fails", {"broken": "Failed", "after-broken": "Skipped"}, "`broken` failed"),
        ("tfjob-steps", {"bad": "Failed"}, "`bad` failed"),
        ("invalid", {"one": "Skipped"}, "failed to resolve {{inputs.parameters.x}}"),
        ("no-rights", {"one": "Failed"}, "`create` and `patch` on workflowtaskresults"),
        ("stopped", {"train": "Stopped", "wait": "Stopped", "later": "Skipped"}, None),
    ],
)
def test_a_run_ends_as_it_really_did(version, trace, not_succeeded, words):
    *_, (workflow, nodes) = replay_workflow(f"workflow-{trace}{version}")
    outcome = foreign.outcome_of(workflow, nodes)

    assert {n.title: n.status for n in nodes.values() if n.status != "Succeeded"} == not_succeeded
    assert outcome.stopped == (trace == "stopped")
    if words:
        assert words in f"{outcome.failure.message} {outcome.failure.hint}"
    else:
        assert outcome.failure is None


@both_versions
def test_the_graph_is_whole_from_the_first_moment_and_pods_say_what_runs(version):
    states = list(replay_workflow(f"workflow-five-empty-steps{version}"))
    chain = {"s0": [], "s1": ["s0"], "s2": ["s1"], "s3": ["s2"], "s4": ["s3"]}

    assert all(shape(nodes) == chain for _, nodes in states)
    assert all(nodes.keys() == states[0][1].keys() for _, nodes in states)
    running = {n.title for _, nodes in states for n in nodes.values() if n.status == "Running"}
    assert running == chain.keys()


@both_versions
def test_items_are_nodes_and_attempts_are_not_also_when_they_are_packed(version):
    *_, (workflow, nodes) = replay_workflow(f"workflow-fan-out-retry-skip{version}")
    assert shape(nodes)["evaluate"] == ["flaky", "fold(0:1)", "fold(1:2)"]

    packed = base64.b64encode(gzip.compress(json.dumps(workflow["status"].pop("nodes")).encode()))
    workflow["status"]["compressedNodes"] = packed.decode()
    assert graph.read(workflow, []) == nodes


@both_versions
def test_the_firing_of_a_cron_workflow_is_read(version):
    *_, (workflow, nodes) = replay_workflow(f"cronworkflow-fires{version}")

    assert [node.status for node in nodes.values()] == ["Succeeded"]
    assert foreign.outcome_of(workflow, nodes).failure is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dag-diamond", {"A": [], "B": ["A"], "C": ["A"], "D": ["B", "C"]}),
        (
            "output-parameter",
            {"generate-parameter": [], "consume-parameter": ["generate-parameter"]},
        ),
        ("kfp-v2-two-step", {"component1": [], "component2": ["component1"]}),
        (
            "kfp-v1-volume-dag",
            {"create-pvc": [], "step1": ["create-pvc"], "step2": ["create-pvc"]}
            | {"step3": ["create-pvc", "step1", "step2"]},
        ),
    ],
)
def test_helper_nodes_are_hidden(name, expected):
    workflow = yaml.safe_load(shared(f"kubeflow/manifests/workflow/{name}.yaml").read_text())
    workflow["metadata"]["name"] = "run"

    assert shape(graph.read(workflow, [])) == expected


def workflow_with(tasks):
    """Return a Workflow that has not started, whose entry point is a DAG of these tasks."""
    templates = [{"name": "main", "dag": {"tasks": tasks}}, {"name": "work", "container": {}}]
    return {"metadata": {"name": "run"}, "spec": {"entrypoint": "main", "templates": templates}}


def test_steps_come_after_those_that_they_wait_for_and_otherwise_by_name():
    tasks = [
        {"name": "a", "template": "work", "depends": "d.Succeeded && c"},
        {"name": "d", "template": "work"},
        {"name": "c", "template": "work"},
        {"name": "b", "templateRef": {"name": "elsewhere", "template": "work"}},
    ]

    nodes = graph.read(workflow_with(tasks), [])

    assert [node.title for node in nodes.values()] == ["b", "c", "d", "a"]


def test_a_cycle_hides_neither_the_other_tasks_nor_the_nodes_that_argo_has():
    tasks = [
        {"name": "a", "template": "work", "dependencies": ["b"]},
        {"name": "b", "template": "work", "dependencies": ["a"]},
        {"name": "c", "template": "work"},
    ]
    workflow = workflow_with(tasks)
    assert shape(graph.read(workflow, [])) == {"c": []}

    own_child = {"name": "x", "type": "Pod", "phase": "Running", "children": ["x"]}
    workflow["status"] = {"nodes": {"x": own_child}}
    assert shape(graph.read(workflow, [])) == {"c": [], "x": []}
