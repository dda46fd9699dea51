"""Partial outputs and `resume` in pods."""

import pytest
from support.resumable import FIT, LOOP, SET_UP, epochs_begun
from support.runs import failure_of
from support.waiting import until

import jupyter_mltrain as mlt


@pytest.mark.thorough
def test_a_fit_that_is_stopped_and_killed_goes_on_to_the_weights_of_an_undisturbed_one(
    tensorflow_image, kernel, namespace
):
    kernel.run(SET_UP + FIT + "undisturbed, losses = model, history.history['loss']\ndel model")
    kernel.run(f"%%tfjob cut --set trouble=kill --as run --detach --allow temporary-results{FIT}")
    assert "`model` as it was after epoch 2" in failure_of(mlt.get("cut")).hint
    assert kernel.value("int(run.partial_outputs['model'].optimizer.iterations)") == 8

    stopped = mlt.get("cut").resume(trouble="wait")
    until(lambda: "waiting" in stopped.logs() or stopped.status.is_final)
    stopped.stop()
    kernel.run("%mltrain attach cut --partial")
    assert (stopped.status, kernel.value("int(model.optimizer.iterations)")) == ("Stopped", 10)

    kernel.run("%mltrain resume cut --set trouble=none")
    assert epochs_begun(mlt.get("cut")) == [2, 3]
    assert kernel.value("gap(model, undisturbed)") < 1e-5
    assert mlt.get("cut").history["loss"] == pytest.approx(kernel.value("losses"), abs=1e-5)
    until(lambda: not namespace.leftovers())


@pytest.mark.parametrize(
    "route",
    ["file server", pytest.param("shared claim", marks=pytest.mark.thorough)],
    indirect=True,
)
def test_the_chief_saves_before_an_evicted_worker_leaves_and_a_loop_goes_on(namespace, route):
    first = mlt.tfjob(LOOP, workers=2)
    until(lambda: first.logs().count("waiting") == 2 or first.status.is_final)
    namespace.evict(namespace.pod_of("worker-1"))
    failure = failure_of(first)
    assert (failure.code, "--partial" in failure.hint) == ("evicted", True)
    assert first.partial_outputs["state"] == {"epoch": 2, "total": 20}

    second = first.resume(waits_at=3, workers=1, memory="300Mi")
    until(lambda: "waiting" in second.logs() or second.status.is_final)
    second.stop()
    assert (second.status, epochs_begun(second), len(second.replicas)) == ("Stopped", [2], 1)
    assert second.partial_outputs["state"] == {"epoch": 3, "total": 30}
    assert second.history == {"total": [10, 20, 30]}
    assert '"epoch": 3' in (second.folder / "checkpoints/state.json").read_text()
