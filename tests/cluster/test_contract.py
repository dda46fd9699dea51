"""What every engine must do. An operator's engines are tested wherever it is installed."""

import json
import os
import signal
from pathlib import Path

import pytest
from support import kube
from support.files import write
from support.processes import close_the_laptop, is_alive
from support.runs import codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt

ENGINES = ["local", "job", "tfjob", "pytorchjob", "trainjob"]
PRELUDE = "import os, time, jupyter_mltrain as mlt\nme = mlt.replica()\n"


class Engine:
    def __init__(self, name, namespace, folder):
        self.name, self.namespace = name, namespace
        self.gate_file = "/tmp/go" if namespace else str(folder / "go")
        self.gate = gate(self.gate_file)
        self.has_several_nodes = bool(namespace) and len(kube.nodes()) > 1

    def start(self, code, **options):
        starter = mlt.pytorchjob if self.name in ("pytorchjob", "trainjob") else mlt.tfjob
        if not self.namespace:  # on some processors, oneDNN adds a line to the log
            options["env"] = {"TF_ENABLE_ONEDNN_OPTS": "0", **options.get("env", {})}
        if self.has_several_nodes and not options.keys() & {"chief", "gpus"}:
            options["pod_template"] = write(
                "pod.json", json.dumps({"spec": kube.placed(apart=True)})
            )
        return starter(PRELUDE + code, **{"workers": 2, "engine": self.name, **options})

    def open_gate(self, *replicas):
        if self.namespace:
            self.namespace.open_gate(*replicas)
        else:
            Path(self.gate_file).touch()

    def lose(self, run, index):
        if self.namespace:
            self.namespace.evict(self.namespace.pod_of(f"worker-{index}"))
        else:
            os.kill(run.replicas[index].pids[0], signal.SIGKILL)

    def holds_nothing(self, run):
        if self.namespace:
            return not self.namespace.leftovers()
        return not any(is_alive(pid) for replica in run.replicas for pid in replica.pids)


@pytest.fixture(params=ENGINES)
def engine(request, tmp_path):
    if request.param == "local":
        return Engine("local", None, tmp_path)
    if request.param not in kube.served():
        pytest.skip(f"The cluster has no operator for {request.param}.")
    return Engine(request.param, request.getfixturevalue("namespace"), tmp_path)


@pytest.fixture
def unattended(engine):
    if not engine.namespace:
        pytest.skip("A local run has no cluster to go on in.")
    return engine


def has_logged(run, text):
    return lambda: all(text in run.logs(replica.name) for replica in run.replicas)


def test_a_run_gives_its_logs_metrics_artifacts_and_outputs(engine):
    code = """
print("hello from", me.name, os.environ["GREETING"], "π\\r\\nno newline", end="")
for step in range(3):
    mlt.log(loss=1 / (step + 1))
mlt.log_table([[me.index]], ["index"], name=f"table-{me.index}")
answer = (me.rank, me.world_size)
"""
    run = engine.start(code, env={"GREETING": "$(HOME) $$ 'hi'"}).wait()

    assert run.outputs["answer"] == (0, 2)
    assert run.history == {"loss": [1, 1 / 2, 1 / 3]}
    assert sorted(artifact.name for artifact in run.artifacts) == ["table-0", "table-1"]
    assert len({replica.node for replica in run.replicas}) == (2 if engine.has_several_nodes else 1)
    for replica in run.replicas:
        assert (replica.status, replica.restarts) == ("Succeeded", 0)
        assert replica.node
        raw = (run.folder / f"logs/{replica.name}.log").read_bytes().decode()
        assert raw == f"hello from {replica.name} $(HOME) $$ 'hi' π\r\nno newline"
    until(lambda: engine.holds_nothing(run))


def test_an_error_names_its_replica_and_line_and_ends_the_others(engine):
    run = engine.start(f"if me.index == 1:\n    raise ValueError('bad batch')\n{engine.gate}")
    error = failure_of(run)

    assert (error.code, error.replica) == ("code-error", "worker-1")
    assert "raise ValueError('bad batch')" in error.traceback
    assert [replica.status for replica in run.replicas] == ["Stopped", "Failed"]
    until(lambda: engine.holds_nothing(run))


def test_stop_keeps_logs_and_files_and_leaves_nothing(engine):
    run = engine.start(f"open('best', 'w').close()\nprint('waiting')\n{engine.gate}")
    until(has_logged(run, "waiting"))
    run.stop()

    assert run.status == "Stopped"
    assert run.logs("worker-1") == "waiting\n"
    assert Path(run.artifacts[0].path if engine.namespace else "best").exists()
    assert engine.holds_nothing(run)


def test_a_lost_replica_fails_a_job_without_retries(engine):
    run = engine.start(f"print('waiting')\n{engine.gate}")
    until(has_logged(run, "waiting"))
    engine.lose(run, 1)
    error = failure_of(run)

    assert (error.code, error.replica) == (
        "evicted" if engine.namespace else "replica-lost",
        "worker-1",
    )
    assert "--retries" in error.hint
    until(lambda: engine.holds_nothing(run))


RESUMING = """
saved = mlt.checkpoint_dir() / "epoch"
first = int(saved.read_text()) if saved.exists() else 0
print("starting at", first)
for epoch in range(first, 4):
    mlt.log(epoch=epoch, step=epoch)
    if epoch == 1:
        while not os.path.exists({gate!r}): time.sleep(0.02)
        if me.is_chief:
            saved.write_text("2")
            open("best", "w").close()
        print("halfway")
        time.sleep(1000)
has_best = os.path.exists("best")
"""


@pytest.mark.parametrize("index", [0, 1])
def test_retries_survive_a_loss_with_nobody_watching(engine, index):
    run = engine.start(RESUMING.format(gate=engine.gate_file), retries=2)
    until(has_logged(run, "starting at 0"))
    engine.open_gate("worker-0", "worker-1")
    until(has_logged(run, "halfway"))
    if engine.namespace:
        close_the_laptop(run)
    engine.lose(run, index)
    if engine.namespace:
        until(
            lambda: [p["status"]["phase"] for p in engine.namespace.pods()].count("Succeeded") == 2
        )
    run.wait()

    assert run.outputs["has_best"]
    assert run.history == {"epoch": [0, 1, 2, 3]}
    for replica in run.replicas:
        assert run.logs(replica.name) == "starting at 0\nhalfway\nstarting at 2\n"
        assert replica.restarts == 1
    assert codes(run).count("restarted") == 1


def test_retries_run_out(engine):
    run = engine.start("print('attempt')\nassert me.index, 'again'\ntime.sleep(1000)", retries=2)

    assert failure_of(run).code == "code-error"
    assert run.logs("worker-0").count("attempt\n") == 3
    assert "replica-lost" not in codes(run)
    until(lambda: engine.holds_nothing(run))


def test_the_timeout_fires(engine):
    assert failure_of(engine.start(engine.gate, timeout=1)).code == "timeout"


@pytest.mark.parametrize("retries", [0, 1])
@kube.takes_turns
def test_the_timeout_frees_the_gpus_with_nobody_watching(unattended, retries):
    namespace = unattended.namespace
    run = unattended.start(
        f"print('waiting')\n{unattended.gate}", timeout=3, gpus=1, retries=retries
    )
    close_the_laptop(run)
    until(namespace.pods)
    until(lambda: all(p["status"]["phase"] in ("Succeeded", "Failed") for p in namespace.pods()))

    assert failure_of(run).code == "timeout"
    assert run.logs("worker-1") == "waiting\n"


def test_too_few_gpus_are_explained(unattended):
    run = unattended.start("pass", workers=1, gpus=9)
    found = kube.finding(run, "too-few-gpus")

    assert "worker-0 needs 9 GPUs" in found.message
    assert "--gpus" in found.hint
    assert run.status == "Pending"
    run.delete()
    assert unattended.namespace.leftovers() == []


@kube.takes_turns
def test_a_quota_is_explained_and_the_job_goes_on_once_it_fits(unattended):
    namespace = unattended.namespace
    namespace.add_quota({"requests.nvidia.com/gpu": "1"})
    run = unattended.start("done = True", gpus=1)

    assert "quota `team`" in kube.finding(run, "quota").message
    namespace.kubectl("delete", "resourcequota/team")
    assert run.wait().outputs["done"]
    assert "quota" not in codes(run)


def test_a_queued_job_waits_until_it_is_admitted(unattended):
    namespace, kind = unattended.namespace, kube.WORKLOADS[unattended.name]
    run = unattended.start("done = True", queue="team-a", start_timeout=20)

    assert "queue `team-a`" in kube.finding(run, "queued").message
    assert namespace.pods() == []
    # What Kueue does.
    [job] = namespace.get(kind.partition(".")[0], "kueue.x-k8s.io/queue-name=team-a")
    path = "/spec/suspend" if "suspend" in job["spec"] else "/spec/runPolicy/suspend"
    patch = f'[{{"op": "replace", "path": "{path}", "value": false}}]'
    namespace.kubectl("patch", kind, job["metadata"]["name"], "--type=json", "-p", patch)
    assert run.wait().outputs["done"]


def test_deleting_the_workload_by_hand_stops_the_run(unattended):
    namespace = unattended.namespace
    run = unattended.start(f"print('waiting')\n{unattended.gate}")
    until(has_logged(run, "waiting"))
    namespace.kubectl(
        "delete", kube.WORKLOADS[unattended.name], "-l", "jupyter-mltrain/part=training"
    )

    assert failure_of(run).code == "run-stopped"
    until(lambda: not namespace.leftovers())


def test_every_role_runs_and_servers_end_with_the_training(engine):
    if engine.name in ("pytorchjob", "trainjob"):
        pytest.skip("PyTorch has only workers.")
    code = """
import json
config = json.loads(os.environ["TF_CONFIG"])
print(config["task"], sorted((role, len(set(hosts))) for role, hosts in config["cluster"].items()))
while me.role == "ps": time.sleep(1)
"""
    run = engine.start(code, workers=1, chief=True, ps=1, evaluator=True).wait()

    assert [(r.name, r.status) for r in run.replicas] == [
        (f"{role}-0", "Succeeded") for role in ("chief", "worker", "ps", "evaluator")
    ]
    assert run.logs("worker-0") == (
        "{'type': 'worker', 'index': 0} [('chief', 1), ('ps', 1), ('worker', 1)]\n"
    )
    until(lambda: engine.holds_nothing(run))
