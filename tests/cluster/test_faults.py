"""Broken connections, expired tokens, rotated logs and submits that are cut off."""

import re
import subprocess
import sys
import threading

import pytest
from support import kube
from support.commands import mltrain
from support.files import write
from support.processes import close_the_laptop
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt

COUNTING = """
import os, time, jupyter_mltrain as mlt
count = 0
while not os.path.exists("/tmp/go"):
    print("line", count)
    mlt.log(count=count)
    count += 1
    time.sleep(0.005)
"""


def check_nothing_is_lost_or_doubled(run):
    count = run.wait().outputs["count"]
    assert run.logs() == "".join(f"line {number}\n" for number in range(count))
    assert run.history["count"] == list(range(count))


def goes_on(run):
    before = len(run.logs())
    until(lambda: len(run.logs()) > before + 500)


def test_the_view_survives_cuts_outages_and_a_killed_recorder(namespace, proxy):
    run = mlt.tfjob(COUNTING)
    for _ in range(3):
        goes_on(run)
        proxy.cut()
    goes_on(run)
    close_the_laptop(run)
    goes_on(run)
    proxy.is_down = True
    proxy.cut()
    assert "goes on" in kube.finding(run, "cluster-unreachable").hint
    proxy.is_down = False
    until(lambda: "cluster-unreachable" not in codes(run))
    namespace.open_gate("worker-0")

    check_nothing_is_lost_or_doubled(run)


@pytest.mark.thorough
def test_a_watch_that_is_too_old_lists_again_and_sees_what_it_missed(namespace, proxy):
    run = mlt.tfjob(f"print('waiting')\n{gate('/tmp/go')}", engine="job")
    until(run.logs)
    proxy.is_down = True
    proxy.cut()
    namespace.kubectl("delete", "pod", namespace.pod_of("worker-0"))
    stale = set()

    def make_stale(request):
        path = request.partition(b"?")[0]
        if b"watch=true" not in request or path in stale:
            return request
        stale.add(path)
        return re.sub(rb"resourceVersion=\d+", b"resourceVersion=1", request)

    proxy.requests.clear()
    proxy.on_request, proxy.is_down = make_stale, False

    with pytest.raises(mlt.RunFailed) as caught:
        run.wait()
    assert caught.value.code == "evicted"
    assert [line for line in proxy.requests if "/pods?" in line and "watch" not in line]


@pytest.mark.thorough
def test_a_new_token_in_the_kubeconfig_is_picked_up(namespace, proxy):
    run = mlt.tfjob(COUNTING)
    goes_on(run)
    old = namespace.token.encode()
    proxy.on_request = lambda request: request.replace(old, b"revoked")
    proxy.cut()
    assert "Log in again" in kube.finding(run, "login-expired").hint
    namespace.token = namespace.new_token()
    namespace.write_kubeconfig()
    goes_on(run)
    namespace.open_gate("worker-0")

    check_nothing_is_lost_or_doubled(run)


@pytest.mark.thorough
def test_what_kubernetes_has_rotated_away_comes_from_the_journal(namespace):
    code = "for n in range(40_000): print(n, 'é' * 150)\nopen('/tmp/done', 'w').close()\n"
    run = mlt.tfjob(f"{code}{gate('/tmp/go')}print('end')")
    close_the_laptop(run)
    pod = until(lambda: namespace.pod_of("worker-0"))
    namespace.kubectl("exec", pod, "--", "sh", "-c", "until [ -e /tmp/done ]; do sleep .1; done")
    until(lambda: "| 0 é" not in namespace.kubectl("logs", pod))
    namespace.open_gate("worker-0")

    assert run.wait().logs() == "".join(f"{n} {'é' * 150}\n" for n in range(40_000)) + "end\n"
    assert "log-gap" not in codes(run)


@pytest.mark.thorough
def test_200_pods_cost_one_watch_and_waiting_costs_no_lists(namespace, proxy):
    run = mlt.tfjob("pass", workers=200, gpus=9, engine="job")
    until(lambda: "199 more" in kube.finding(run, "too-few-gpus").message)

    about_pods = [line for line in proxy.requests if "/pods" in line and "dryRun" not in line]
    assert len([line for line in about_pods if "watch=true" not in line]) == 1
    assert len({line.partition("resourceVersion")[0] for line in about_pods}) == 2
    run.delete()


def test_a_submit_whose_answers_are_lost_makes_one_job(namespace, proxy):
    lost = set()

    def loses_the_first(line):
        is_first = line.startswith("POST /api") and "fieldValidation" in line and line not in lost
        lost.add(line)
        return is_first

    proxy.loses_answer = loses_the_first
    run = mlt.tfjob(f"print('once')\n{gate('/tmp/go')}", engine="job")
    until(run.logs)

    assert len(namespace.get("jobs", "jupyter-mltrain/part=training")) == 1
    assert len(namespace.pods()) == 1
    run.stop()


@pytest.mark.thorough
def test_a_submit_that_is_killed_and_repeated_makes_one_job(namespace, proxy):
    script = write("train.py", gate("/tmp/go"))
    command = ["run", script, "--detach", "--engine", "job"]
    reached, killed = threading.Event(), threading.Event()

    def hold_the_last_answer(line):
        if line.startswith("POST") and "/jobs?" in line and "dryRun" not in line:
            is_last = (
                sum(each == line for each in proxy.requests) == 2
            )  # the file server's comes first
            if is_last and not killed.is_set():
                reached.set()
                return killed.wait()
        return False

    proxy.loses_answer = hold_the_last_answer
    first = subprocess.Popen([sys.executable, "-m", "jupyter_mltrain", *command])
    until(reached.is_set)
    first.kill()
    first.wait()
    killed.set()
    name = mltrain(*command).stdout.strip()

    until(lambda: all(name in leftover for leftover in namespace.leftovers()))
    again, cut_off = mlt.runs()
    assert kube.finding(cut_off, "interrupted")
    until(lambda: again.status == "Running")
    again.stop()


@pytest.mark.thorough
def test_stop_says_so_when_it_cannot_reach_the_cluster_and_then_follows_through(namespace, proxy):
    run = mlt.tfjob(f"print('waiting')\n{gate('/tmp/go')}")
    until(run.logs)
    proxy.is_down = True
    proxy.cut()
    close_the_laptop(run)
    assert "as soon as" in mltrain("stop", run.name, status=2).stderr
    assert "--forget" in mltrain("delete", run.name, status=2).stderr
    proxy.is_down = False

    until(lambda: run.status == "Stopped")
    assert namespace.leftovers() == []


def test_stop_does_not_throw_away_what_has_finished_meanwhile(namespace):
    run = mlt.tfjob("answer = 42")
    close_the_laptop(run)
    until(lambda: [pod["status"]["phase"] for pod in namespace.pods()] == ["Succeeded"])
    run.stop()

    assert (run.status, run.outputs["answer"]) == ("Succeeded", 42)
