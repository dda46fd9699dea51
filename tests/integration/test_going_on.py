"""What a run that has ended early had can be had, and any run can go on."""

import textwrap

import pytest
from support.commands import mltrain
from support.resumable import FIT, LOOP, SET_UP, epochs_begun
from support.runs import DIGITS, codes, failure_of
from support.waiting import until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


def stopped_once_it_waits(run):
    until(lambda: "waiting" in run.logs() or run.status.is_final)
    run.stop()
    assert run.status == "Stopped", run.findings
    return run


def refusal_of(run, **keywords):
    with pytest.raises(mlt.Error) as caught:
        run.resume(**keywords)
    return str(caught.value)


def test_a_fit_that_is_stopped_or_killed_goes_on_to_the_weights_of_an_undisturbed_one(notebook):
    notebook.run(SET_UP + FIT.replace("epochs=4", "epochs=5"))
    notebook.run("undisturbed, losses = model, history.history['loss']\ndel model, history")
    losses = notebook.value("losses")

    notebook.run(f"%%tfjob cut --workers 2 --set trouble=wait --detach{FIT}")
    stopped = stopped_once_it_waits(mlt.get("cut"))
    hint = failure_of(stopped).hint
    assert f"attach {stopped.name} --partial" in hint
    assert f"mltrain resume {stopped.name}" in hint
    notebook.run("%mltrain attach cut --partial")
    assert notebook.value("int(model.optimizer.iterations), len(callback.losses)") == (10, 2)

    error = notebook.fail("%mltrain resume cut --set trouble=kill --workers 1")
    assert "`model` as it was after epoch 2" in error
    notebook.run("kept = mlt.get('cut').partial_outputs['model']")
    assert notebook.value("int(kept.optimizer.iterations), kept.history.epoch") == (8, [0, 1])

    finished = mlt.get("cut").resume(trouble="none").wait()
    assert epochs_begun(finished) == [2, 3]
    assert "nothing is left to do" in refusal_of(finished)
    assert "4 epochs already" in refusal_of(finished, epochs=3)

    notebook.run("%mltrain resume cut --set epochs=5 --workers 2")
    longer = mlt.get("cut")
    assert (epochs_begun(longer), codes(longer)) == ([4], [])
    assert notebook.value("gap(model, undisturbed)") < 1e-5
    own = notebook.value("history.history['loss'], callback.losses")
    for curve in (longer.history["loss"], *own):
        assert curve == pytest.approx(losses, abs=1e-5)


def test_a_loop_goes_on_from_its_own_checkpoint_and_its_curve_carries_on():
    first = stopped_once_it_waits(mlt.tfjob(LOOP, "loop"))
    assert first.partial_outputs["state"] == {"epoch": 2, "total": 20}
    assert (dict(first.outputs), "the code went on" in first.logs()) == ({}, False)

    second = first.resume(waits_at=3, workers=2, timeout="12s")
    failure = failure_of(second)
    assert (failure.code, "--partial" in failure.hint) == ("timeout", True)
    assert (second.partial_outputs["state"]["epoch"], len(second.replicas)) == (3, 2)

    first.delete()
    mltrain("resume", "loop", "--set", "waits_at=-1", "--set", "epochs=5", "--timeout", "1h")
    third = mlt.get("loop")
    assert epochs_begun(third) == [3, 4]
    assert third.history == {"total": [10, 20, 30, 40, 50]}
    assert epochs_begun(third.clone().wait())[0] == 0


def test_variables_are_stored_during_a_call_to_c_and_when_another_worker_is_killed():
    def train():
        import ctypes
        import os
        import signal

        weights = [1, 2]
        if mlt.replica().is_chief:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            (mlt.checkpoint_dir() / "ready").touch()
            ctypes.CDLL(None).sleep(1000)
        while not (mlt.checkpoint_dir() / "ready").exists():
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGKILL)
        return weights

    run = mlt.tfjob(train, workers=2)
    assert failure_of(run).replica == "worker-1"
    assert run.partial_outputs["weights"] == [1, 2]


def test_a_link_to_the_latest_checkpoint_is_there_after_a_resume():
    code = textwrap.dedent("""
        import jupyter_mltrain as mlt
        latest = mlt.checkpoint_dir() / "latest"
        if not latest.exists():
            latest.with_name("epoch-3").mkdir()
            (latest.with_name("epoch-3") / "weights").write_text("kept")
            latest.symlink_to("epoch-3")
            raise ValueError
        weights = (latest / "weights").read_text()
    """)
    first = mlt.tfjob(code)
    failure_of(first)

    assert first.resume().wait().outputs["weights"] == "kept"


def test_what_cannot_be_resumed_says_why():
    waiting = mlt.tfjob("rate = 1\nprint('waiting', rate)\nimport time; time.sleep(1000)")
    assert "still going" in refusal_of(waiting)
    stopped_once_it_waits(waiting)
    runs = len(mlt.runs())
    assert "never reads it" in refusal_of(waiting, rat=2)
    assert "another `image`" in refusal_of(waiting, image="python")
    assert "`--workers` cannot be 0" in refusal_of(waiting, workers=0)
    assert "no checkpoint of a `fit`" in refusal_of(waiting, epochs=3)
    assert "not a search" in refusal_of(waiting, trials=3)
    assert len(mlt.runs()) == runs

    again = waiting.resume(rate=2)
    assert (codes(again), again.parameters) == (["not-resumed"], {"rate": 2})
    again.stop()
    assert "has no checkpoint" in refusal_of(mlt.tfjob("pass").wait())


def test_a_search_goes_on_with_the_trial_that_was_cut_short(tmp_path):
    code = LOOP.replace(
        "== waits_at", "== waits_at and n == 2 and not __import__('os').path.exists('go')"
    )
    options = {"maximize": "total", "param": {"n": [1, 2, 3]}, "start": [{"n": 1}, {"n": 2}]}
    first = mlt.experiment(code, algorithm="grid", **options)
    until(lambda: len(first.trials) == 2 and "waiting" in first.trials[1].logs())
    first.stop()
    assert (first.partial_outputs["n"], first.partial_outputs["state"]["total"]) == (1, 40)
    assert "could not be compared" in refusal_of(first, epochs=9)

    (tmp_path / "go").touch()
    second = first.resume().wait()
    assert [(trial.params["n"], trial.value) for trial in second.trials] == [
        (1, 40),
        (2, 40),
        (3, 40),
    ]
    assert epochs_begun(second.trials[1]) == [2, 3]
    assert second.trials[1].history == {"total": [10, 20, 30, 40]}


def test_a_pipeline_goes_on_with_the_step_that_failed(notebook):
    notebook.run("%%step prepare\nfactor = 2")
    train = LOOP.replace("time.sleep(1000)", "1 / 0") + "result = factor * state['total']"
    notebook.run("%%step train --framework none --no-cache" + train)
    notebook.run("%%step report --framework none\nreported = result + 1")
    error = notebook.fail("%pipeline flow --framework none")
    first = mlt.get("flow")
    assert f"mltrain resume {first.name}`" in error
    notebook.run("%mltrain attach flow --partial")
    assert notebook.value("state") == {"epoch": 2, "total": 20}

    notebook.run("%mltrain resume flow --set waits_at=-1 --memory 1Gi")
    steps = mlt.get("flow").steps
    assert (steps["prepare"].cached, epochs_begun(steps["train"])) == (True, [2, 3])
    assert notebook.value("reported") == 81


TWO_FITS = """
import jupyter_mltrain as mlt
class Say(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        print("began", epoch)
        assert (stage, epoch) != (2, fails_at)
warm_up, lr, fails_at = 1, 0.01, 2
keras.utils.set_random_seed(0)
model, stage = build(), 1
model.fit(x, y, epochs=warm_up, callbacks=[Say()])
model.compile(keras.optimizers.Adam(lr), "sparse_categorical_crossentropy")
stage = 2
model.fit(x, y, epochs=3, callbacks=[Say()])
rate = float(model.optimizer.learning_rate)
steps = int(model.optimizer.iterations)
"""


@pytest.mark.thorough
def test_other_parameters_reach_a_resumed_fit_and_outdate_the_fits_after_it():
    first = mlt.tfjob(DIGITS + TWO_FITS, out="rate,steps")
    failure_of(first)

    slower = first.resume(lr=0.5, fails_at=-1).wait()
    assert (epochs_begun(slower), dict(slower.outputs)) == ([2], {"rate": 0.5, "steps": 24})
    assert set(codes(slower)) == {"resumed-with-changes"}

    warmer = first.resume(warm_up=2, fails_at=-1).wait()
    assert epochs_begun(warmer) == [1, 0, 1, 2]
    assert codes(warmer) == ["resumed-with-changes", "not-resumed"]


def test_a_stop_lets_a_short_epoch_end_although_checkpoints_are_rare():
    code = textwrap.dedent("""
        import time
        class Slow(keras.callbacks.Callback):
            best = 0
            @property
            def wait(self):  # a checkpoint reads this
                saves.add(int(self.model.optimizer.iterations))
                time.sleep(0.02)
            def on_epoch_end(self, epoch, logs=None):
                print("waiting" if epoch > 60 else "")
        saves = set()
        model = build()
        model.fit(x, y, batch_size=60, epochs=10**6, callbacks=[Slow()])
    """)
    run = stopped_once_it_waits(mlt.tfjob(DIGITS + code, out="model,saves"))
    epochs = len(run.history["loss"])
    assert len(run.partial_outputs["saves"]) < epochs / 2
    assert max(run.partial_outputs["saves"]) == 4 * epochs
    assert int(run.partial_outputs["model"].optimizer.iterations) == 4 * epochs
    assert f"done {epochs} epochs already" in refusal_of(run, epochs=1)
