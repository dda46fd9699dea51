"""Queues, autoscalers and GPUs, and what the cluster does and shows with nobody attached."""

import json

import pytest
from support import kube
from support.processes import close_the_laptop
from support.runs import codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

MIG = "nvidia.com/mig-1g.10gb"


def jobs(namespace):
    return namespace.get("jobs", "jupyter-mltrain/part=training")


def endings(namespace):
    conditions = [job["status"].get("conditions", ()) for job in jobs(namespace)]
    return [{each["type"] for each in own} & {"Complete", "Failed"} for own in conditions]


def test_a_queue_admits_all_roles_at_once(namespace):
    code = "import jupyter_mltrain as mlt\nprint(mlt.replica().name)"
    roles = {"chief": True, "workers": 1, "evaluator": True, "resources": "evaluator:cpu=200m"}
    run = mlt.tfjob(code, queue="team-a", engine="job", **roles)
    assert "chief-0 (and 2 more)" in kube.finding(run, "queued").message
    [job] = jobs(namespace)
    # What Kueue does.
    namespace.kubectl("patch", "job", job["metadata"]["name"], "-p", '{"spec":{"suspend":false}}')

    for replica in run.wait().replicas:
        assert run.logs(replica.name) == f"{replica.name}\n"
    assert "roles-alike" in codes(run)


def test_a_booting_node_is_the_reason_and_autoscalers_leave_the_pods_alone(namespace):
    selector = {"pool": "gpus", "kubernetes.io/os": "linux"}
    run = mlt.tfjob("pass", gpus=1, node_selector=selector)
    kube.finding(run, "unschedulable")
    [pod], [file_server] = namespace.pods(), namespace.pods("keeper")

    def say(reason):
        """As cluster-autoscaler does."""
        about = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        fields = {"involvedObject": {"kind": "Pod", **about}, "type": "Normal", "reason": reason}
        kube.api().create("events", namespace.name, kube.make("Event", reason.lower(), **fields))

    say("TriggeredScaleUp")
    assert "autoscaler" in kube.finding(run, "node-booting").hint
    assert "unschedulable" not in codes(run)
    until(lambda: run.replicas[0].reason == "Waits for a new node to boot")
    say("NotTriggerScaleUp")
    kube.finding(run, "unschedulable")

    annotations = pod["metadata"]["annotations"]
    assert annotations["karpenter.sh/do-not-disrupt"] == "true"
    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert file_server["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert "nvidia" not in json.dumps(file_server["spec"]["tolerations"])
    run.delete()
    until(lambda: not namespace.leftovers())


def test_gpus_can_be_another_resource(namespace):
    kube.given("HOST_ADDRESS")
    too_many = mlt.tfjob("pass", gpus=3, gpu_resource=MIG)
    assert f"needs 3 of `{MIG}`" in kube.finding(too_many, "too-few-gpus").message
    [pod] = namespace.pods()
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {MIG: "3"}
    assert {MIG, "nvidia.com/gpu"} <= {each["key"] for each in pod["spec"]["tolerations"]}
    too_many.stop()


def test_with_nobody_attached_only_a_pod_that_cannot_start_loses_its_gpus(namespace):
    kube.given("HOST_ADDRESS")
    options = {"gpus": 1, "gpu_resource": MIG, "start_timeout": 20}
    healthy = mlt.tfjob(gate("/tmp/go") + "answer = 42", "healthy", secret="late", **options)
    close_the_laptop(healthy)
    namespace.apply(kube.make("Secret", "late"))
    stuck = mlt.tfjob("pass", "stuck", image="127.0.0.1:1/absent:1", **options)
    close_the_laptop(stuck)

    def holders():
        return {pod["metadata"]["labels"]["jupyter-mltrain/run"] for pod in namespace.pods()}

    until(lambda: stuck.name in holders())
    until(lambda: holders() == {healthy.name})
    namespace.open_gate("worker-0")

    error = failure_of(stuck)
    assert (error.code, "127.0.0.1:1/absent:1" in error.message) == ("start-timeout", True)
    assert healthy.wait().outputs["answer"] == 42
    until(lambda: namespace.leftovers() == ["secrets/late"])


@pytest.mark.parametrize("retries", [0, pytest.param(1, marks=pytest.mark.thorough)])
def test_no_job_of_a_failed_run_reads_complete(namespace, retries):
    code = "import jupyter_mltrain as mlt\nassert not mlt.replica().is_chief, 'bad'"
    run = mlt.tfjob(code, chief=True, workers=1, engine="job", retries=retries)
    close_the_laptop(run)

    assert until(lambda: all(found := endings(namespace)) and found) == [{"Failed"}, {"Failed"}]
    assert (failure_of(run).code, failure_of(run).replica) == ("code-error", "chief-0")


@pytest.mark.thorough
def test_a_replacement_waits_for_a_pod_that_is_slow_to_leave(namespace):
    code = """
import os, time
is_second = os.path.exists("best")
open("best", "w").close()
print(os.getppid())
if not is_second: time.sleep(1000)
"""
    run = mlt.tfjob(code, retries=1, engine="job")
    supervisor, old = int(until(run.logs)), until(lambda: namespace.pod_of("worker-0"))
    namespace.kubectl("exec", old, "--", "sh", "-c", f"kill -STOP {supervisor}")
    namespace.evict(old)
    until(lambda: namespace.pod_of("worker-0"))
    namespace.kubectl("exec", old, "--", "sh", "-c", f"kill -CONT {supervisor}")

    assert run.wait().outputs["is_second"]
