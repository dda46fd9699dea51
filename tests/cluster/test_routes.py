"""How code, data and results travel: by every route, with the laptop open and closed."""

import base64
import json
import os
import sys
from pathlib import Path

import pytest
from support import kube, s3
from support.commands import mltrain
from support.files import write
from support.processes import close_the_laptop
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt

STORES = ["shared claim", pytest.param("s3", marks=kube.takes_turns)]
ROUTES = ["file server", pytest.param("own claim", marks=kube.alone), *STORES]


def has_ended(namespace, count=2):
    return lambda: [pod["status"]["phase"] for pod in namespace.pods()].count("Succeeded") == count


@pytest.mark.thorough
@pytest.mark.parametrize("route", ROUTES, indirect=True)
def test_200_mb_travel_each_way(route, namespace):
    data = os.urandom(200_000_000)
    run = mlt.tfjob("mirrored = data[::-1]\nprint(len(data))", workers=2).wait()

    assert run.outputs["mirrored"] == data[::-1]
    assert run.logs("worker-1") == "200000000\n"
    run.delete()
    until(lambda: not namespace.leftovers())
    assert route() == []


@pytest.mark.parametrize("route", ROUTES, indirect=True)
@kube.takes_turns
def test_results_wait_with_no_gpu_held_and_outlive_the_pods(route, namespace, request):
    code = """
import jupyter_mltrain as mlt
print("from", mlt.replica().name)
mlt.log(loss=0.5)
open("large.bin", "wb").write(bytes(3_000_000))
mlt.log_file("large.bin", name=mlt.replica().name)
(mlt.checkpoint_dir() / "last").write_text("weights")
answer = 42
"""
    run = mlt.tfjob(code, workers=2, gpus=1, engine="job")
    close_the_laptop(run)
    until(has_ended(namespace))
    namespace.kubectl("delete", "pods", "-l", "jupyter-mltrain/part=training")
    where = request.node.callspec.params["route"]
    if where == "own claim":  # its file server leaves by itself after a while
        namespace.kubectl(
            "delete", "jobs", "-l", "jupyter-mltrain/part=keeper", "--cascade=foreground"
        )
    run.wait()

    assert run.outputs["answer"] == 42
    assert run.logs() == "[worker-0] from worker-0\n[worker-1] from worker-1\n"
    assert run.history == {"loss": [0.5]}
    sizes = {artifact.name: Path(artifact.path).stat().st_size for artifact in run.artifacts}
    assert sizes == dict.fromkeys(["worker-0", "worker-1", "large.bin"], 3_000_000)
    assert (run.folder / "checkpoints/last").read_text() == "weights"
    findings = {"file server": ["results-in-pod"], "s3": ["aws-keys-lent"]}
    assert codes(run) == findings.get(where, [])
    kept = [f"secrets/{run.name}", f"configmaps/{run.name}"] * (where in ("shared claim", "s3"))
    until(lambda: namespace.leftovers() == kept)


@pytest.mark.thorough
@pytest.mark.parametrize("route", STORES, indirect=True)
def test_a_store_keeps_data_once_and_until_its_last_run_is_deleted(route, namespace, monkeypatch):
    data, rate = os.urandom(2_000_000), 1  # noqa: F841
    first = mlt.tfjob("size = len(data) * rate", "sizes").wait()
    blobs = [path for path in route() if "blobs/" in path]
    second = first.clone(rate=2).wait()
    assert len(blobs) == 1
    assert [path for path in route() if "blobs/" in path] == blobs

    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("MLTRAIN_HOME", str(Path("other-home").absolute()))
        listed = {
            run["name"]: run["status"] for run in json.loads(mltrain("list", "--json").stdout)
        }
        assert listed == {first.name: "Succeeded", second.name: "Succeeded"}
        assert mlt.get(second.name, trust=True).wait().outputs["size"] == 4_000_000

    for secret in namespace.get("secrets"):
        assert sorted(secret["data"]) == ["runtime.zip", "setup.json"]
        assert b'"secret"' not in base64.b64decode(secret["data"]["setup.json"])
    first.delete()
    assert [path for path in route() if "blobs/" in path] == blobs
    second.delete()
    assert route() == []
    assert namespace.leftovers() == []


@kube.takes_turns
def test_a_store_that_cannot_be_used_is_refused(namespace, bucket, monkeypatch):
    def refusal(**options):
        with pytest.raises(mlt.Error) as caught:
            mlt.tfjob("pass", **options)
        assert caught.value.code == "bad-store"
        return str(caught.value)

    assert "`absent`" in refusal(store="pvc://absent")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-right-one")
    assert "SignatureDoesNotMatch" in refusal()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no credentials" in refusal()
    assert (namespace.leftovers(), mlt.runs()) == ([], [])


@pytest.mark.thorough
@kube.takes_turns
def test_a_bucket_that_refuses_the_pods_fails_the_run_before_it_trains(namespace, bucket):
    keys = {"AWS_ACCESS_KEY_ID": s3.key_of("pods"), "AWS_SECRET_ACCESS_KEY": "not-the-right-one"}
    run = mlt.tfjob("print('epoch 1')", env=keys)

    with pytest.raises(mlt.RunFailed, match="SignatureDoesNotMatch"):
        run.wait()
    assert "epoch 1" not in run.logs()


@pytest.mark.parametrize("route", ["shared claim"], indirect=True)
def test_a_run_that_no_file_server_can_serve_is_still_removed(route, namespace):
    run = mlt.tfjob("pass", image="127.0.0.1:1/absent:1")
    kube.finding(run, "image-pull")
    run.delete()

    assert namespace.leftovers() == []


@pytest.mark.thorough
@pytest.mark.parametrize("route", ["own claim"], indirect=True)
@kube.alone
def test_results_are_waited_for_as_long_as_their_file_server_takes(route, namespace):
    run = mlt.tfjob("print('trained')\nanswer = 42", engine="job")
    close_the_laptop(run)
    until(has_ended(namespace, 1))
    namespace.kubectl("delete", "jobs", "-l", "jupyter-mltrain/part=keeper", "--cascade=foreground")
    namespace.kubectl("delete", "pods", "--all")
    namespace.apply(kube.make("ResourceQuota", "none", spec={"hard": {"pods": "0"}}))
    until(lambda: namespace.get("resourcequotas")[0].get("status", {}).get("used"))

    assert "file server does not fit" in kube.finding(run, "quota").message
    namespace.kubectl("delete", "resourcequota/none")
    assert (run.wait().outputs["answer"], run.logs()) == (42, "trained\n")


def test_results_that_were_lost_with_their_file_server_are_said_to_be(namespace):
    run = mlt.tfjob("answer = 42")
    close_the_laptop(run)
    until(has_ended(namespace, 1))
    namespace.kubectl("delete", "pods", "-l", "jupyter-mltrain/part=keeper")

    with pytest.raises(mlt.RunFailed, match="--store") as caught:
        run.wait()
    assert caught.value.code == "results-lost"


def test_a_file_server_that_is_evicted_during_training_costs_nothing(namespace):
    run = mlt.tfjob(f"print('waiting')\n{gate('/tmp/go')}answer = 42")
    until(lambda: run.logs() == "waiting\n")
    namespace.kubectl("delete", "pods", "-l", "jupyter-mltrain/part=keeper")
    namespace.open_gate("worker-0")

    assert run.wait().outputs["answer"] == 42


def test_a_cell_behaves_as_in_the_kernel_in_an_image_with_only_python(kernel):
    write("data/rows.txt", "one\ntwo\n")
    write("helpers.py", "import pathlib\nROWS = (pathlib.Path(__file__).parent / 'data/rows.txt')")
    kernel.run("""
        import collections, dataclasses, enum, typing, helpers

        @dataclasses.dataclass(frozen=True, order=True)
        class Config:
            rate: float = 0.5
            tags: list = dataclasses.field(default_factory=list)
            def doubled(self):
                return dataclasses.replace(self, rate=self.rate * 2)

        class Point(typing.NamedTuple):
            x: int
            y: int = 7

        class Colour(enum.Enum):
            RED = 1

        class Card:
            def _repr_html_(self):
                return "<b>card</b>"

        Pair = collections.namedtuple("Pair", "a b")
        config, seen, word = Config(), [], "plain"
    """)
    cell = kernel.run("""
        %%tfjob --include data --as run
        import sys
        version = sys.version_info[:2]
        !echo {word} $word > note.txt
        rows = !cat data/rows.txt
        %time seen.append(helpers.ROWS.read_text())
        display(Card())
        made = (config.doubled(), Point(1)._replace(x=2), Pair(1, 2)._asdict(), Colour(1))
        repr(config), config < made[0]
    """)

    assert kernel.value("version") != sys.version_info[:2]
    assert kernel.value("rows, seen") == (["one", "two"], ["one\ntwo\n"])
    assert kernel.value("made == (Config(1.0), Point(2, 7), {'a': 1, 'b': 2}, Colour.RED)")
    assert "Wall time" in cell.stdout
    assert cell.displays[1]["text/html"] == "<b>card</b>"
    assert cell.displays[2]["text/plain"] == "('Config(rate=0.5, tags=[])', True)"
    [note] = mlt.get("tfjob").artifacts
    assert (note.name, Path(note.path).read_text()) == ("note.txt", "plain plain\n")
    assert f"are in {Path(note.path).parent}" in cell.stdout
    assert "--pip ipython" in kernel.fail("%%tfjob\n%timeit pass")


@pytest.mark.thorough
def test_a_script_can_spawn_processes_and_has_its_settings_files(namespace):
    write("mltrain.toml", "include = ['data']")
    Path("data/empty").mkdir(parents=True)
    write("code/helper.py", "def double(n):\n    return 2 * n")
    script = """
        import multiprocessing, os, helper
        def work(n):
            return helper.double(n)
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(work, [1, 2]), os.listdir("data"))
    """
    write("code/train.py", script)

    assert mltrain("run", "code/train.py").stdout == "[2, 4] ['empty']\n"
    assert mltrain("run", "train.py", cwd="code").stdout == "[2, 4] ['empty']\n"
    assert mlt.get("train").artifacts == []


@kube.takes_turns
def test_credentials_reach_the_code_and_nothing_else(namespace, bucket):
    values = ["from-the-option", "from-the-cluster", "from-the-notebook"]
    values.append(os.environ["AWS_SECRET_ACCESS_KEY"])
    namespace.apply(kube.make("Secret", "keys", stringData={"DATABASE": values[1]}))
    api_token = values[2]  # noqa: F841
    code = f"""
import os
found = [os.environ["DB_PASSWORD"], os.environ["DATABASE"], api_token]
found.append(open("/etc/k/DATABASE").read())
print(found, open("/mltrain/run/setup.json").read().partition('"s3"')[2])
{gate("/tmp/go")}"""
    options = {"env": {"DB_PASSWORD": values[0]}, "secret": ["keys", "keys:/etc/k"], "out": "found"}
    run = mlt.tfjob(code, **options)
    until(run.logs)
    public = namespace.kubectl("get", "pods,jobs,configmaps", "-o", "json")
    public += namespace.kubectl("logs", namespace.pod_of("worker-0"))
    namespace.open_gate("worker-0")

    assert run.wait().outputs["found"] == [*values[:3], values[1]]
    public += "".join((run.folder / name).read_text() for name in ("run.json", "events.jsonl"))
    assert [value for value in values if value in public + run.logs()] == []
