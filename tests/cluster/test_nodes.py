"""A node stops answering. Kubernetes takes a minute to notice, so several jobs share each loss."""

import contextlib
import json
import time
from pathlib import Path

import pytest
from support import kube
from support.files import write
from support.processes import close_the_laptop
from support.runs import codes, failure_of
from support.waiting import gate, until
from testbed import machine

import jupyter_mltrain as mlt

pytestmark = [kube.alone, pytest.mark.timeout(600)]

# The first attempt stays in its second epoch, and goes on writing its checkpoint there.
TRAINING = f"""
import time, jupyter_mltrain as mlt
saved = mlt.checkpoint_dir() / "epoch"
first = int(saved.read_text()) if saved.exists() else 0
print("starting at", first)
for epoch in range(first, 4):
    mlt.log(epoch=epoch, step=epoch)
    if mlt.replica().is_chief:
        saved.with_name("draft").write_text(str(epoch + 1))
        saved.with_name("draft").replace(saved)
    while epoch == 1:
        open("written", "w").write("stale")
        time.sleep(0.5)
open("written", "w").write("fresh")
print("trained")
{gate("/tmp/go")}"""


@pytest.fixture(params=["job", "tfjob"])
def engine(request, namespace, plain_python):
    if request.param not in kube.served():
        pytest.skip(f"The cluster has no operator for {request.param}.")
    if len(kube.removable_nodes()) < 2:
        pytest.skip("It needs the test cluster, with three nodes.")
    return request.param


def start(spec, code=TRAINING, **options):
    run = mlt.tfjob(code, pod_template=write("pod.json", json.dumps({"spec": spec})), **options)
    until(lambda: all(replica.node and run.logs(replica.name) for replica in run.replicas))
    return run


def preferring(node):
    term = {"matchExpressions": [{"key": kube.NODE, "operator": "In", "values": [node]}]}
    return {"affinity": {"nodeAffinity": {kube.PREFERRED: [{"weight": 100, "preference": term}]}}}


def pods_of(namespace, run, part="training"):
    return namespace.get("pods", f"jupyter-mltrain/run={run.name},jupyter-mltrain/part={part}")


def wait_for_checkpoint(namespace, run):
    """Until the file server has it."""
    [server] = pods_of(namespace, run, "keeper")
    epoch = f"/mltrain/local/depot/runs/{run.name}/checkpoints/epoch"
    wait = f"until grep -qs 2 {epoch}; do sleep .2; done"
    namespace.kubectl("exec", server["metadata"]["name"], "--", "sh", "-c", wait)


def finish(namespace, run):
    until(lambda: all("trained" in run.logs(replica.name) for replica in run.replicas))
    for pod in pods_of(namespace, run):
        if "deletionTimestamp" not in pod["metadata"]:
            namespace.kubectl("exec", pod["metadata"]["name"], "--", "touch", "/tmp/go")
    return run.wait()


def check_it_went_on_from_its_last_epoch(run, node):
    assert run.history == {"epoch": [0, 1, 2, 3]}
    for replica in run.replicas:
        assert run.logs(replica.name) == "starting at 0\nstarting at 2\ntrained\n"
        assert replica.node != node
    assert {Path(artifact.path).read_text() for artifact in run.artifacts} == {"fresh"}


@contextlib.contextmanager
def without(node):
    lost = machine.removable()[node]
    lost.cut()
    began = time.monotonic()
    try:
        yield lambda what: print(f"{what} after {time.monotonic() - began:.0f} s")
    finally:
        lost.mend()
        kube.wait_until_usable(node)


def test_jobs_go_on_elsewhere_or_fail_and_a_late_replica_changes_nothing(namespace, engine):
    removable = kube.removable_nodes()
    retried = start(kube.placed(among=removable), workers=2, gpus=1, retries=1, engine=engine)
    node = retried.replicas[0].node
    wait_for_checkpoint(namespace, retried)
    namespace.add_claim("shared")  # which even a node that is cut off can write to
    unattended = start(preferring(node), retries=1, store="pvc://shared", engine="job")
    assert unattended.replicas[0].node == node
    [late_pod] = pods_of(namespace, unattended)
    failing = start(kube.placed(among=[node, "node"], apart=True), workers=2, engine=engine)
    [lost] = [replica.name for replica in failing.replicas if replica.node == node]
    close_the_laptop(unattended)

    with without(node) as note:
        assert f"`{node}`" in kube.finding(retried, "node-lost").message
        note("Named")
        error = failure_of(failing)
        note("Failed")
        assert (error.code, error.replica) == ("node-lost", lost)
        assert f"`{node}`" in error.message
        assert "--retries" in error.hint
        until(lambda: not [name for name in namespace.leftovers() if failing.name in name])
        until(lambda: len(pods_of(namespace, unattended)) == 2)
        until(lambda: "trained" in retried.logs("worker-0"))
        note("Went on")
        until(lambda: "trained" in unattended.logs())
    until(lambda: late_pod["metadata"]["name"] not in kube.api().names("pods", namespace.name))

    for run in (retried, unattended):
        check_it_went_on_from_its_last_epoch(finish(namespace, run), node)
        assert (codes(run).count("restarted"), "evicted" in codes(run)) == (1, False)
    until(lambda: not namespace.get("pods", "jupyter-mltrain/part=training"))


@pytest.mark.thorough
def test_whatever_else_was_on_the_node_the_run_says_what_it_lost(namespace, engine, request):
    node, other = kube.removable_nodes()[:2]

    def placed(first, then, code=TRAINING, **options):
        """The file server and the chief go to `first`, and the next replica to `then`."""
        label = f"test/{namespace.name}-{len(mlt.runs())}"
        spec = kube.placed(apart=True) | {"nodeSelector": {label: "open"}}
        kube.kubectl("label", "node", first, f"{label}=open")
        pod = write("pod.json", json.dumps({"spec": spec}))
        run = mlt.tfjob(code, pod_template=pod, engine=engine, **options)
        until(lambda: run.replicas[0].node)
        kube.kubectl("label", "node", then, f"{label}=open", "--overwrite")
        until(lambda: all(run.logs(replica.name) for replica in run.replicas))
        kube.kubectl("label", "node", "--all", f"{label}=open", "--overwrite")
        request.addfinalizer(lambda: kube.kubectl("label", "node", "--all", f"{label}-"))
        return run

    loses_worker = placed(other, node, workers=2, retries=1)
    wait_for_checkpoint(namespace, loses_worker)
    once = "print('starting')\n" + gate("/tmp/go")
    loses_both_copies = placed(node, other, code=once, workers=2, retries=1)
    namespace.add_claim("shared")
    plain = {"code": once, "store": "pvc://shared"}
    loses_chief = placed(node, other, workers=1, chief=True, **plain)

    with without(node):
        error = failure_of(loses_chief)
        assert (error.code, error.replica) == ("node-lost", "chief-0")
        assert "--store" in kube.finding(loses_both_copies, "checkpoints-lost").hint
        until(lambda: loses_both_copies.logs("worker-1") == "starting\nstarting\n")
        until(lambda: "trained" in loses_worker.logs("worker-1"))

    check_it_went_on_from_its_last_epoch(finish(namespace, loses_worker), node)
    for pod in pods_of(namespace, loses_both_copies):
        namespace.kubectl("exec", pod["metadata"]["name"], "--", "touch", "/tmp/go")
    assert loses_both_copies.wait().status == "Succeeded"
