"""Stalls, stacks and usage in pods, whose image has only Python 3.9."""

import pytest
from support import kube
from support.runs import codes
from support.stalls import FILLS_MEMORY, HANGS, HOLDS_UP_A_FIT, assert_names_both_hangs, finding
from support.waiting import gate, until

import jupyter_mltrain as mlt


def test_a_stall_names_its_lines_and_goes_away(namespace, kernel):
    kernel.run("pipe, go = '/tmp/pipe', '/tmp/go'")
    line = "%%tfjob hang --framework none --workers 2 --stall-after 2s --allow temporary-results"
    kernel.run(f"{line} --detach\n{HANGS}")
    run = mlt.get("hang")

    assert_names_both_hangs(run)
    namespace.kubectl("exec", namespace.pod_of("worker-1"), "--", "sh", "-c", "echo > /tmp/pipe")
    until(lambda: "stalled" not in codes(run))
    kernel.manager.restart_kernel(now=True)
    namespace.open_gate("worker-0", "worker-1")
    assert "not-attached" in codes(run.wait())


def test_a_trial_is_measured_against_its_pods_limits(namespace):
    code = f"megabytes = 0; go = '/tmp/go'\n{FILLS_MEMORY}"
    limits = {"memory": "500Mi", "cpu": 0.1, "cpu_limit": 1.5, "framework": "none"}
    search = mlt.experiment(
        code, minimize="loss", params={"megabytes": [410]}, stall_after=2, **limits
    )

    assert "of its 500 MiB" in finding(search, "memory-near-limit").message
    assert "NaN at step 2" in finding(search, "loss-not-finite").message
    finding(search, "stalled", "Trial 1", "line 8")
    assert "line 8" in search.stacks()[f"{search.name}-1 worker-0"]
    usage = until(lambda: (now := search.replicas[0].usage) and now.memory >= 400 << 20 and now)
    assert (usage.memory_limit, usage.core_limit) == (500 << 20, 1.5)
    search.stop()


@pytest.mark.thorough
def test_a_step_has_stacks_unless_the_account_may_not_exec(namespace, kernel):
    kernel.run(f"%%step prepare --framework none --stall-after 2s\n{gate('/tmp/go')}done = 1")
    kernel.run("%pipeline --engine direct --allow temporary-results --detach --as run")
    run = mlt.get(kernel.value("run.name"))

    finding(run, "stalled", "In `prepare`", "line 2")
    assert "line 2" in run.stacks()[f"{run.name}-prepare worker-0"]
    namespace.withhold("pods/exec", "create")
    with pytest.raises(mlt.Error, match="create pods/exec"):
        until(lambda: not run.stacks())


@pytest.mark.thorough
def test_a_warm_pod_has_the_stacks_of_its_second_run(namespace):
    options = {"framework": "none", "keep_warm": "2m", "stall_after": 2}
    mlt.tfjob("x = 1", **options).wait()
    run = mlt.tfjob(f"x = 2\n{gate('/tmp/go')}", **options)

    finding(run, "stalled", "line 2")
    assert "line 2" in run.stacks()["worker-0"]
    run.stop()


@pytest.mark.thorough
def test_the_pod_that_holds_up_a_fit_is_blamed(tensorflow_image):
    run = mlt.tfjob(HOLDS_UP_A_FIT, workers=2, stall_after=15, out="model")

    stall = finding(run, "stalled", "worker-1 waits at", "line 5: `while not")
    assert stall.message.endswith("worker-0 waits only for it.")
    run.stop()


@pytest.mark.thorough
def test_the_pod_that_holds_up_a_backward_pass_is_blamed(namespace):
    code = """\
import queue, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
for step in range(5):
    if step == 3 and dist.get_rank() == 1:
        queue.Queue().get()
    model(torch.ones(4, 2)).sum().backward()
"""
    run = mlt.pytorchjob(code, workers=2, stall_after=5, image=kube.given("IMAGE_TORCH"))

    stall = finding(run, "stalled", "worker-1 waits at the source text, line 6")
    assert stall.message.endswith("worker-0 waits only for it.")
    run.stop()
