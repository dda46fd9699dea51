"""A store that others can read and write, and results that wait for long."""

import hashlib
import json
import os
import pickle
from pathlib import Path

import pytest
from support import kube
from support.commands import mltrain
from support.files import write
from support.processes import close_the_laptop
from support.runs import codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt

TRAINS = """
import jupyter_mltrain as mlt
(mlt.checkpoint_dir() / "last").write_text("weights")
answer = 42
"""


@pytest.fixture
def claim(namespace, monkeypatch):
    """The store's folder on this machine."""
    monkeypatch.setenv("MLTRAIN_STORE", "pvc://shared")
    return namespace.add_claim("shared") / "mltrain"


def uncollected(code, claim):
    """Return a run that has ended while nobody looked, and its folder in the store."""
    run = mlt.tfjob(code, engine="job")
    close_the_laptop(run)
    stored = claim / "runs" / run.name
    until((stored / "marks/worker-0.left").exists)
    return run, stored


class Canary:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


def test_outputs_that_were_changed_in_the_store_are_never_unpickled(claim):
    run, stored = uncollected(TRAINS, claim)
    other = pickle.dumps(Canary())
    digest = hashlib.sha256(other).hexdigest()
    (stored / "outputs" / digest).write_bytes(other)
    manifest = json.loads((stored / "outputs/outputs.json").read_text())
    for group in manifest["groups"]:
        group["pickle"] = digest
    (stored / "outputs/outputs.json").write_text(json.dumps(manifest))
    (stored / "outputs/partial.json").write_text(json.dumps(manifest))

    error = failure_of(run)
    assert (error.code, "outputs/outputs.json" in error.message) == ("bad-signature", True)
    assert dict(run.outputs) == dict(run.partial_outputs) == {}
    assert not Path("unpickled").exists()
    assert (run.folder / "checkpoints/last").read_text() == "weights"


@pytest.mark.thorough
def test_another_machine_checks_the_files_too_and_sets_a_changed_one_aside(claim, monkeypatch):
    run, stored = uncollected(TRAINS, claim)
    (stored / "checkpoints/last").write_text("changed")
    monkeypatch.setenv("MLTRAIN_HOME", str(Path("other-home").absolute()))
    adopted = mlt.get(run.name, trust=True).wait()

    assert adopted.outputs["answer"] == 42
    assert "checkpoints/last" in kube.finding(adopted, "bad-signature").message
    assert not (adopted.folder / "checkpoints/last").exists()
    assert (adopted.folder / "unverified/checkpoints/last").read_text() == "changed"


@pytest.mark.thorough
def test_data_that_was_changed_on_a_claim_is_refused_and_then_sent_again(claim):
    data = os.urandom(2_000_000)
    first = mlt.tfjob("start = data[:9]").wait()
    [blob] = (claim / "blobs").iterdir()
    blob.write_bytes(bytes(blob.stat().st_size))

    assert failure_of(first.clone()).code == "bad-signature"
    assert first.clone().wait().outputs["start"] == data[:9]


@pytest.mark.thorough
def test_a_new_pod_refuses_what_was_changed_since_the_last_one(claim, namespace):
    run = mlt.tfjob(
        f"open('model.pkl', 'w').write('weights')\nprint('saved')\n{gate('/tmp/go')}", retries=1
    )
    until(run.logs)
    stored = claim / "runs" / run.name / "scratch"
    stored.mkdir(exist_ok=True)
    (stored / "state.pickle").write_bytes(pickle.dumps(None))
    namespace.evict(namespace.pod_of("worker-0"))

    error = failure_of(run)
    assert (error.code, "scratch/state.pickle" in error.message) == ("bad-signature", True)


def test_every_replicas_files_come_back_and_no_credential_is_in_the_store(claim):
    config = {"api_key": "not-for-the-store", "table": os.urandom(2_000_000).hex()}
    code = """
import shutil, jupyter_mltrain as mlt
name = mlt.replica().name
config["user"] = name
open("same.txt", "w").write("everywhere")
open("shard.txt", "w").write(f"{name} {config['api_key']}")
mlt.log_file("shard.txt", name="logged")
"""
    run = mlt.tfjob(code, workers=2).wait()

    assert run.outputs["config"] == {**config, "user": "worker-0"}
    assert {each.name: (each.replica, Path(each.path).read_text()) for each in run.artifacts} == {
        "logged": ("worker-0", "worker-0 not-for-the-store"),
        "same.txt": ("worker-0", "everywhere"),
        "shard.txt": ("worker-0", "worker-0 not-for-the-store"),
        "worker-1/shard.txt": ("worker-1", "worker-1 not-for-the-store"),
    }
    files = [path for path in claim.rglob("*") if path.is_file()]
    assert len([path for path in files if path.stat().st_size > 4_000_000]) == 2
    assert [path for path in files if b"not-for-the-store" in path.read_bytes()] == []
    assert codes(run) == []
    run.delete()
    assert list(claim.glob("*/*")) == []


def test_a_claim_for_one_node_is_refused_unless_the_pods_stay_on_one(namespace):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.apply(kube.make("PersistentVolumeClaim", "disk", spec=spec))
    with pytest.raises(mlt.Error, match="ReadWriteOnce") as caught:
        mlt.tfjob("pass", store="pvc://disk")

    assert (caught.value.code, mlt.runs()) == ("bad-store", [])
    selector = caught.value.hint.partition("--node-selector ")[2].partition("`")[0]
    mlt.tfjob("pass", store="pvc://disk", node_selector=selector.lower(), dry_run=True)


def test_a_run_that_nobody_waits_for_needs_lasting_storage_or_consent(namespace, monkeypatch):
    monkeypatch.delenv("MLTRAIN_ALLOW", raising=False)
    script = write("train.py", "answer = 42")
    assert "--allow temporary-results" in mltrain("run", script, "--detach", status=2).stderr
    with pytest.raises(mlt.Error) as caught:
        mlt.tfjob("pass", schedule="@daily")
    assert caught.value.code == "temporary-results"
    assert (namespace.leftovers(), mlt.runs(), mlt.schedules()) == ([], [], [])

    run = mlt.tfjob(gate("/tmp/go"), detach=True, allow="temporary-results")
    [file_server] = until(lambda: namespace.pods("keeper"))
    assert file_server["spec"]["containers"][0]["command"][-2:] == ["inf", "inf"]  # idle seconds
    run.stop()
