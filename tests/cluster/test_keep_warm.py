"""`--keep-warm`: pods that pass from one run to the next, and then end by themselves."""

import random

import pytest
from support import kube
from support.commands import mltrain
from support.processes import close_the_laptop
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt

WHERE = "import socket; pod = socket.gethostname()\n"


def warm(code, **options):
    return mlt.tfjob(WHERE + code, **{"keep_warm": "10m", **options})


def pod_of(run):
    return run.wait().outputs["pod"]


def test_the_next_run_has_the_same_pods_and_nothing_else_of_the_last(namespace):
    litter = """
import os, subprocess, jupyter_mltrain as mlt
os.environ["LEFT"] = "1"
open("left.txt", "w").close()
daemon = subprocess.Popen(["sleep", "999"], start_new_session=True).pid
print("first"); mlt.log(first=1)
"""
    first = warm(litter, workers=2, out="pod,daemon").wait()
    failing = warm("print('second'); 1 / 0", workers=2)
    with pytest.raises(mlt.RunFailed, match="ZeroDivisionError"):
        failing.wait()
    look = f"""
import os, jupyter_mltrain as mlt
left = [os.listdir(), os.environ.get("LEFT"), os.path.exists("/proc/{first.outputs["daemon"]}")]
print("third"); mlt.log(third=3)
"""
    third = warm(look, workers=2)

    assert pod_of(third) == pod_of(first)
    assert third.outputs["left"] == [[], None, False]
    assert third.logs() == "[worker-0] third\n[worker-1] third\n"
    assert (third.history, third.artifacts) == ({"third": [3]}, [])
    assert [artifact.name for artifact in first.artifacts] == ["left.txt"]
    assert len(mltrain("list").stdout.splitlines()) == 1 + 3
    third.delete()
    until(lambda: namespace.leftovers() == [])


@pytest.mark.thorough
def test_keras_trains_alike_in_pods_that_have_trained_before(namespace):
    code = """
import keras, numpy as np
keras.utils.set_random_seed(0)
x = np.random.rand(64, 4)
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(x, x.sum(axis=1), epochs=2)
"""
    options = {"workers": 2, "image": kube.given("IMAGE_TENSORFLOW"), "out": "pod"}
    first = warm(code, **options).wait()
    second = warm(code, **options)

    assert pod_of(second) == pod_of(first)
    assert second.history == first.history
    assert len(second.history["loss"]) == 2


@pytest.mark.thorough
def test_large_data_reaches_kept_pods(namespace):
    first = pod_of(warm(""))
    blob = random.Random(0).randbytes(3_000_000)
    run = mlt.tfjob(WHERE + "size = len(blob)", keep_warm="10m")

    assert (pod_of(run), run.outputs["size"]) == (first, len(blob))


def test_a_secret_that_has_changed_gets_new_pods(namespace):
    def set_word(word):
        namespace.apply(kube.make("Secret", "keys", stringData={"WORD": word}))

    def read():
        run = warm("import os; word = os.environ['WORD'].upper()", secret="keys")
        return pod_of(run), run.outputs["word"]

    set_word("old")
    first = read()
    assert read() == first
    set_word("new")
    pod, word = read()
    assert (pod != first[0], word) == (True, "NEW")


@pytest.mark.thorough
def test_they_end_by_themselves_and_the_result_waits(namespace):
    run = warm("answer = 42", keep_warm="1s")
    close_the_laptop(run)
    until(lambda: [pod["status"]["phase"] for pod in namespace.pods()] == ["Succeeded"])
    assert run.wait().outputs["answer"] == 42

    attended = warm("", keep_warm="3s")
    assert pod_of(attended) != pod_of(run)
    until(lambda: namespace.leftovers() == [])


@pytest.mark.thorough
@kube.takes_turns
def test_a_run_that_does_not_fit_them_or_finds_them_gone_gets_new_ones(namespace):
    first = pod_of(warm("", gpus=4))
    other = warm("import os; seen = os.environ['MODE']", gpus=4, env={"MODE": "b"})
    assert pod_of(other) != first
    assert (other.outputs["seen"], codes(other)[-1]) == ("b", "kept-warm")

    [pod] = [pod["metadata"]["name"] for pod in namespace.pods()]
    namespace.kubectl("delete", "pod", pod)
    assert pod_of(warm("", gpus=4, env={"MODE": "b"})) != pod_of(other)
    assert mlt.tfjob("pass", gpus=4).wait().status == "Succeeded"
    until(lambda: namespace.leftovers() == [])


@pytest.mark.thorough
def test_pods_in_use_are_not_lent_and_stop_and_clean_end_them(namespace):
    first = pod_of(warm(""))
    busy = warm(f"print(pod)\n{gate('/tmp/go')}")
    assert until(busy.logs) == f"{first}\n"
    assert pod_of(warm("")) != first
    busy.stop()

    assert [pod["metadata"]["name"].startswith(first) for pod in namespace.pods()] == [False]
    assert "Warm pods ended: 1." in mltrain("clean").stdout
    until(lambda: namespace.leftovers() == [])


def test_what_it_cannot_go_with_is_refused_before_anything_is_made(namespace):
    for clash in ({"retries": 1}, {"engine": "tfjob"}, {"schedule": "@daily"}):
        with pytest.raises(mlt.Error, match="--keep-warm"):
            warm("", **clash)
    with pytest.raises(mlt.Error, match="--keep-warm"):
        mlt.pipeline([mlt.step("pass", "only")], keep_warm="1m")
    namespace.withhold("pods", "patch")
    with pytest.raises(mlt.Error, match="patch pods"):
        warm("")
    assert namespace.leftovers() == []
