"""What is sent to the cluster, and what is refused before anything is."""

import json
import socket

import pytest
import yaml
from support import kube
from support.commands import mltrain
from support.files import write
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt


def refusal(namespace, **options):
    with pytest.raises(mlt.Error) as caught:
        mlt.tfjob("pass", **options)
    assert (namespace.leftovers(), mlt.runs()) == ([], [])
    assert namespace.token not in str(caught.value)
    return caught.value


def test_an_expired_login_is_refused(namespace):
    namespace.token = "a-token-that-has-expired"
    namespace.write_kubeconfig()
    assert refusal(namespace).code == "login-expired"


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "is silent"])
def test_an_unreachable_server_is_refused(namespace, listens):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        namespace.write_kubeconfig(server=f"https://127.0.0.1:{server.getsockname()[1]}")
        assert refusal(namespace).code == "cluster-unreachable"


def test_a_kubeconfig_that_cannot_be_used_is_refused(namespace):
    assert "It has: test" in refusal(namespace, context="other").hint
    namespace.kubeconfig.write_text(f"token: [{namespace.token}")
    assert refusal(namespace).code == "no-cluster"


def test_a_missing_namespace_is_refused(namespace, monkeypatch):
    with pytest.raises(mlt.Error, match="namespace `absent`"):
        mlt.tfjob("pass", namespace="absent")
    monkeypatch.setenv("KUBECONFIG", kube.given("KUBECONFIG"))
    with pytest.raises(mlt.Error, match="`absent` does not exist"):
        mlt.tfjob("pass", namespace="absent")
    assert mlt.runs() == []


@pytest.mark.parametrize(("resource", "verb"), [("secrets", "create"), ("pods/log", "get")])
def test_a_missing_right_is_named(namespace, resource, verb):
    namespace.withhold(resource, verb)
    message = refusal(namespace).message
    assert message == f"Your account may not {verb} {resource} in the namespace `{namespace.name}`."


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("spec: {priorityClass: high}", "priorityClass"),
        ("spec: {dnsPolicy: sometimes}", "sometimes"),
        ("metadata: {labels: {team: 'a b'}}", "a b"),
    ],
)
def test_an_object_that_the_cluster_refuses_is_explained(namespace, text, words):
    error = refusal(namespace, pod_template=write("pod.yaml", text))
    assert (error.code, words in error.message) == ("refused", True)


def test_a_refusal_halfway_takes_back_what_was_created(namespace):
    namespace.apply(kube.make("ResourceQuota", "team", spec={"hard": {"services": "0"}}))
    until(lambda: namespace.get("resourcequotas")[0].get("status", {}).get("used"))
    assert "quota" in refusal(namespace).message


def test_options_reach_the_pods(namespace):
    folder = namespace.add_claim("data")
    write(folder / "sets/a.txt", "from the claim")
    pod = write("pod.yaml", "spec:\n  containers:\n  - env: [{name: EXTRA, value: merged}]")
    code = f"""
import os, shutil
seen = open("a.txt").read(), os.environ["EXTRA"], shutil.disk_usage("/dev/shm").total >> 20
print("waiting")
{gate("/tmp/go")}"""
    options = {"volume": "data/sets:/sets", "workdir": "/sets", "shm": "300Mi", "pod_template": pod}
    run = mlt.tfjob(code, toleration="dedicated=ml:NoSchedule", timeout="1h", **options)
    until(run.logs)
    [pod], [policy] = namespace.pods(), namespace.get("networkpolicies")
    namespace.open_gate("worker-0")

    assert run.wait().outputs["seen"] == ("from the claim", "merged", 300)
    taint = {"key": "dedicated", "operator": "Equal", "value": "ml", "effect": "NoSchedule"}
    assert taint in pod["spec"]["tolerations"]
    assert pod["spec"]["activeDeadlineSeconds"] > 3600
    only_the_run = {"podSelector": {"matchLabels": {"jupyter-mltrain/run": run.name}}}
    assert policy["spec"] == {
        **only_the_run,
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [only_the_run]}],
    }
    assert pod["metadata"]["labels"]["jupyter-mltrain/run"] == run.name


def test_inside_a_pod_it_needs_no_settings_and_uses_the_notebooks_image(namespace):
    image = kube.given("IMAGE_NOTEBOOK")
    code = """
import os, jupyter_mltrain as mlt
os.chdir("/tmp")
mlt.tfjob("pass", on="cluster", dry_run=True)
print("result", mlt.tfjob("answer = 42", on="cluster").wait().outputs["answer"])
"""
    container = {"name": "notebook", "image": image, "command": ["python3", "-c", code]}
    spec = {"serviceAccountName": "user", "restartPolicy": "Never", "containers": [container]}
    namespace.apply(kube.make("Pod", "notebook", spec=spec))
    until(lambda: namespace.get("pods")[0]["status"]["phase"] in ("Succeeded", "Failed"))

    log = namespace.kubectl("logs", "notebook")
    assert "result 42" in log
    assert f"image: {image}" in log


@pytest.fixture
def without_operator(namespace):
    if kube.served() != ["job"]:
        pytest.skip("The cluster has an operator.")
    with kube.schemas("tfjobs", "pytorchjobs"):
        yield


EVERY_OPTION = [
    *("--workers", 2, "--gpus", 1, "--cpu", "500m", "--memory", "1Gi", "--memory-limit", "2Gi"),
    *("--retries", 2, "--timeout", "1h", "--queue", "team", "--env", "A=$(B)", "--secret", "keys"),
    *("--pull-secret", "registry", "--node-selector", "disk=ssd", "--toleration", "spot"),
    *("--volume", "data/a:/a", "--volume", "data/b:/b", "--service-account", "user"),
]


@pytest.mark.parametrize(
    ("framework", "roles", "kind"),
    [("tensorflow", ["--chief", "--ps", 2, "--evaluator"], "TFJob"), ("pytorch", [], "PyTorchJob")],
)
@kube.alone
def test_the_real_schema_takes_every_option(namespace, without_operator, framework, roles, kind):
    arguments = [write("train.py", "pass"), "--framework", framework, *roles, *EVERY_OPTION]
    job = next(yaml.safe_load_all(mltrain("run", *arguments, "--dry-run").stdout))
    stored = namespace.kubectl(
        "create", "--validate=strict", "-f-", "-ojson", stdin=json.dumps(job)
    )

    assert job["kind"] == kind
    assert json.loads(stored)["spec"] == job["spec"]  # nothing was dropped
    job["spec"]["backoffLimit"] = 3
    with pytest.raises(AssertionError, match="unknown field"):
        namespace.kubectl("replace", "--validate=strict", "-f-", stdin=json.dumps(job))


@kube.alone
def test_an_api_with_no_operator_behind_it_is_noticed(namespace, without_operator):
    forced = mlt.tfjob("pass", engine="tfjob")
    run = mlt.tfjob("answer = 42", workers=2)
    assert len(namespace.get("tfjobs")) == 2

    assert run.wait().outputs["answer"] == 42
    assert "no-operator" in codes(run)
    assert json.loads(mltrain("show", run.name, "--json").stdout)["engine"] == "job"
    assert "--engine job" in kube.finding(forced, "no-operator").hint
    forced.stop()
    until(lambda: not namespace.leftovers())


@kube.alone
def test_an_api_that_the_account_may_not_use_is_passed_over(namespace, without_operator):
    namespace.withhold("tfjobs", "create")
    assert "create tfjobs" in refusal(namespace, engine="tfjob").message

    assert "create tfjobs" in kube.finding(mlt.tfjob("pass").wait(), "fallback").message


def test_an_engine_that_is_absent_is_refused(namespace):
    if "tfjob" in kube.served():
        pytest.skip("The cluster has it.")
    assert "no TFJob API" in refusal(namespace, engine="tfjob").message
