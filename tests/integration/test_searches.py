"""Searches on this machine: what is tried, what counts, how they end and what they outlive."""

import csv
import io
import json
import os
import signal
from pathlib import Path

import pytest
from support.commands import mltrain
from support.files import write
from support.kernels import Notebook
from support.processes import is_alive, processes_with
from support.runs import DIGITS, codes
from support.waiting import until

import jupyter_mltrain as mlt

BOWL = "x, y = 0, 0\nloss = (x - 2) ** 2 + (y + 1) ** 2"
PLANE = {"x": "-5.0..5.0", "y": "-5.0..5.0"}
# Each trial notes that it has run, and waits for a file of its own.
HELD = """
import os, time
x = 0
with open("ran", "a") as file: print(x, file=file)
print("waiting")
while not os.path.exists(f"go-{x}"): time.sleep(0.02)
loss = x
"""


def search(code, params, **options):
    objective = {} if "maximize" in options else {"minimize": "loss"}
    return mlt.experiment(code, "tune", params=params, **objective, **options)


def grid(code, x, **options):
    return search(code, {"x": x}, algorithm="grid", **options)


def points(run):
    return [tuple(trial.params.values()) for trial in run.trials]


def statuses(run):
    return [trial.status for trial in run.trials]


def waiting(run, number):
    return until(lambda: next((t for t in run.trials[number - 1 : number] if t.logs()), None))


def test_the_search_that_sat_on_its_first_trial_runs_to_its_end(notebook):
    """That of kubeflow/katib issue 1416, as a cell."""
    notebook.run(f"{DIGITS}\nbatch_size = 32\nmodel = before = build()")
    cell = notebook.run("""
        %%experiment tune --algorithm random --minimize val_loss --param batch_size=16..20 \\
            --trials 10 --parallel 1 --as run
        history = model.fit(x, y, batch_size=batch_size, epochs=3, validation_split=0.2)
    """)
    run = mlt.get("tune")

    assert sorted(points(run)) == [(16,), (17,), (18,), (19,), (20,)]
    assert {(trial.kind, trial.status) for trial in run.trials} == {("tfjob", "Succeeded")}
    assert run.best.value == min(trial.history["val_loss"][-1] for trial in run.trials)
    assert notebook.value("batch_size") == run.best.params["batch_size"]
    assert notebook.value("history.history['val_loss']") == run.best.history["val_loss"]
    scored = notebook.value("model.evaluate(x[192:], y[192:], verbose=0)")
    assert scored == pytest.approx(run.best.history["val_loss"][-1], rel=1e-4)
    assert notebook.value("model is before, type(run).__name__") == (True, "Experiment")
    assert codes(run) == ["space-covered"]
    [view] = cell.displays
    assert f"{run.best.number} ★" in view["text/plain"]
    assert view["text/html"].count("<img") == 3
    assert len(json.dumps(view)) < 100_000


def test_a_trial_is_a_job_with_workers():
    code = f"{DIGITS}\nlr = 0.1\nbuild(lr).fit(x, y, epochs=2)"
    run = search(code, {"lr": [0.01, 1e-9]}, workers=2, parallel=2).wait()

    assert [[r.status for r in trial.replicas] for trial in run.trials] == [["Succeeded"] * 2] * 2
    assert run.best.params == {"lr": 0.01}
    assert mlt.get(run.best.name).history == run.history
    assert run.best.name not in [each.name for each in mlt.runs()]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("import jupyter_mltrain as mlt; mlt.log(loss=x / 8); print('loss=9')", 0.125),
        ("loss = x / 3; print(f'loss: {loss:.2f}')", 1 / 3),
        ("import numpy; loss = numpy.float32(x / 4)", 0.25),
        ("print(f'val_loss=0 loss={x}.5e-3, acc: 1')", 0.0015),
        ("print(f'Epoch 1 - loss: -.{x}25 - val/loss: 7')", -0.225),
        ("print({'loss': x + 0.123456789012}, end='')", 1.123456789012),
        ("print(f'loss: {x * 1234.5:,.1f}')", 1234.5),
        ("import jupyter_mltrain as mlt; mlt.log(loss=x); loss = -x", 1),
        ("import sys; print('\\rloss=0\\rloss =', x, file=sys.stderr)", 1),
    ],
)
def test_the_objective_is_found_wherever_the_code_leaves_it(line, value):
    assert grid(f"x = 0\n{line}", "1..2").wait().best.value == value


def test_an_objective_with_two_meanings_is_pointed_out():
    printing = "x = 0\nprint(f'train loss: {x / 10}  val loss: {9 - x}')"
    both = grid(printing, "1..2").wait()
    assert "Both `train loss` and `val loss`" in both.findings[0].message
    one = mlt.experiment(printing, minimize="val loss", params={"x": "1..2"}, trials=2).wait()
    assert (one.best.value, codes(one)) == (7, [])

    fit = f"{DIGITS}\nlr = 0\nbuild(lr).fit(x, y, epochs=2)\nloss = 9 + lr"
    run = search(fit, {"lr": [0.0, 0.01]}, trials=2).wait()
    assert (run.best.value, codes(run)) == (9, ["objective-ambiguous"])
    assert len(run.history["loss"]) == 2


def test_parameters_that_never_reach_the_training_are_pointed_out(notebook):
    notebook.run("rate = 0.5; config = {'rate': rate}")
    cell = "%%experiment stale --minimize loss --param rate=0..1 --trials 3\nprint(rate); loss = "
    assert "[parameter-not-used]" in notebook.fail(f"{cell}config['rate']")
    notebook.run(f"{cell}1")
    run = mlt.get("stale")

    assert codes(run) == ["same-score"]
    assert all(0 < rate < 1 for [rate] in points(run))


def test_a_script_gets_a_parameter_on_its_command_line():
    script = write("scripted.py", "import sys\nprint(sys.argv[1:], 'loss:', sys.argv[2])")
    words = ["--", "--size", "{n}", "{other}"]
    mltrain("run", script, "--minimize", "loss", "--param", "n=3..4", *words)
    run = mlt.get("scripted")

    assert (run.logs(), codes(run)) == ("['--size', '3', '{other}'] loss: 3\n", [])
    assert "'7'" in run.best.clone(n=7).wait().logs()


def test_trials_share_the_cores():
    code = "import numpy\nfrom threadpoolctl import threadpool_info as pools\nx = 0\n"
    code += "loss = pools()[0]['num_threads'] + x"
    cores = len(os.sched_getaffinity(0))
    assert grid(code, f"0..{min(cores, 32)}", parallel=min(cores, 32)).wait().best.value == max(
        cores // 32, 1
    )


@pytest.mark.thorough
@pytest.mark.parametrize("x", ["1.0..2.0:1e-9", "1.0..1.0000000000000002", "1e-300..1e300:log"])
def test_an_extreme_space_is_searched_to_its_end(x):
    assert search("x = y = 0\nloss = x + y", {"x": x, "y": "1..3"}, trials=9).wait().best.value >= 1


def test_a_function_gets_the_parameters_and_may_return_the_objective():
    def train(size, kind="a", rate=0.5):
        assert (type(size), rate) == (int, 0.25)
        return size * len(kind)

    space = {"size": range(2, 7, 2), "kind": ["a", "bb"]}
    run = search(train, space, maximize="score", set={"rate": 0.25}).wait()
    assert (run.best.params, run.best.value) == ({"size": 6, "kind": "bb"}, 12)
    assert run.parameters == {"rate": 0.25}


@pytest.mark.parametrize(("score", "best"), [("best", (1, 0)), ("last", (2, 2)), (None, (2, 2))])
def test_the_best_or_the_last_value_counts_everywhere(score, best):
    code = "x = 0\nfor value in (x - 1, 4 - x): print('loss:', value)"
    run = grid(code, "1..2", score=score).wait()

    assert (run.best.params["x"], run.best.value) == best
    assert run.to_dataframe()["loss"].min() == run.plot(kind="best").data[1].y[-1] == best[1]


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", ["tpe", "cmaes", "bayesian"])
def test_an_algorithm_that_learns_closes_in(algorithm):
    values = [
        t.value for t in search(BOWL, PLANE, algorithm=algorithm, trials=50, seed=1).wait().trials
    ]
    assert sorted(values[-15:])[7] < 5  # of random points, one in six is


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", ["random", "tpe", "cmaes", "sobol", "bayesian", "grid"])
def test_a_small_space_is_covered_once_and_then_ends(algorithm):
    space = {"x": "0.0..0.3:0.1", "y": "1..3"}
    run = search(BOWL, space, algorithm=algorithm, trials=30, parallel=3).wait()

    assert sorted(points(run)) == [(x, y) for x in (0.0, 0.1, 0.2, 0.3) for y in (1, 2, 3)]
    assert codes(run) == ["space-covered"]


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", ["random", "tpe", "sobol"])
def test_a_seed_makes_a_search_repeatable(algorithm):
    first, again, other = (
        points(search(BOWL, PLANE, algorithm=algorithm, trials=6, seed=seed).wait())
        for seed in (7, 7, 8)
    )
    assert first == again != other


def test_values_keep_their_types_in_a_cell(notebook):
    notebook.run("sizes = [(1, 2), None]; name = 'a'; flag = True; rate = 0.5")
    notebook.run("""
        %%experiment --maximize score --param size={sizes} --param "name=1,b c" \\
            --param flag=true,false --param rate=1,2 --algorithm grid --parallel 4 --as run
        print(repr((size, name, flag, rate)))
        score = rate + flag + len(name) + (size is None)
    """)
    assert notebook.value("len({trial.logs() for trial in run.trials})") == 16
    assert notebook.value("repr((size, name, flag, rate))") == "(None, 'b c', True, 2)"


@pytest.mark.parametrize("early_stop", ["median", "hyperband"])
def test_early_stopping_really_ends_a_trial(early_stop):
    code = """
import os, time, jupyter_mltrain as mlt
x = 0
open(f"pid-{x}", "w").write(str(os.getpid()))
for step in range(9):
    mlt.log(loss=x)
    time.sleep(0.05)
"""
    run = grid(code, "1..16", early_stop=early_stop).wait()
    pruned = [trial for trial in run.trials if trial.status == "Pruned"]

    assert any(len(trial.history["loss"]) < 9 for trial in pruned)
    assert not any(is_alive(int(Path(f"pid-{t.params['x']}").read_text())) for t in pruned)
    assert run.best.params == {"x": 1}


@pytest.mark.parametrize("early_stop", ["median", "hyperband"])
def test_a_long_trial_is_not_pruned_by_shorter_ones(early_stop):
    code = "import time, jupyter_mltrain as mlt\nx = 0\n"
    code += "for _ in range(9 if x in (1, 5) else 1): mlt.log(loss=x); time.sleep(0.05 * (x == 5))"
    found = statuses(grid(code, "1..5", early_stop=early_stop).wait())
    del found[3]  # three others have got as far, so it is pruned if it is seen before its end
    assert found == ["Succeeded"] * 4


def test_a_trial_with_the_best_score_is_not_pruned():
    code = "import time\nx = 0\n"
    code += "for sign in (-1, 1, 1, 1): print('loss:', 5 + sign * x); time.sleep(0.1)"
    assert grid(code, "1..5", early_stop="median", score="best").wait().best.value == 0


def test_nan_never_wins_and_the_search_goes_on():
    code = (
        "x = 0\nfor value in (-9, [0, 'nan', '-inf', 5][x]): print(f'loss={value if x < 3 else 5}')"
    )
    run = grid(code, "1..3").wait()

    assert (statuses(run), run.best.value) == (["Failed", "Failed", "Succeeded"], 5)
    assert [trial.value for trial in run.trials] == [None, None, 5]
    assert codes(run) == ["not-finite"]


def test_an_objective_that_never_comes_ends_it_after_one_trial():
    code = "import jupyter_mltrain as mlt\nx = 0\nmlt.log(los=x); print('accuracy: 1')"
    run = grid(code, "1..9")

    with pytest.raises(mlt.RunFailed, match=r"never reported `loss`.*: los, accuracy\.") as caught:
        run.wait()
    assert (caught.value.code, statuses(run)) == ("no-objective", ["Failed"])
    assert "`los`" in caught.value.hint


def test_a_frame_keeps_the_types_of_mixed_parameters():
    frame = grid("x = 0\nloss = x or 0", [2, None, 0.5]).wait().to_dataframe()

    assert sorted(map(repr, frame["x"])) == ["0.5", "2", "None"]


def test_with_no_success_it_fails_with_the_first_error():
    run = grid("x = 0\nraise ValueError(f'bad {x}')", "1..3")

    with pytest.raises(mlt.RunFailed, match=r"Trial 1 \(x=1\) failed: .*bad 1") as caught:
        run.wait()
    assert "raise ValueError" in caught.value.traceback
    assert (run.best, statuses(run), dict(run.outputs)) == (None, ["Failed"] * 3, {})


def test_too_many_failures_stop_the_rest():
    run = grid(HELD.replace("loss = x", "1 / 0"), "1..9", parallel=3, max_failed=1)
    waiting(run, 3)
    write("go-2", "")

    with pytest.raises(mlt.RunFailed, match=r"1 trial failed.*Trial 2 .*ZeroDivisionError"):
        run.wait()
    assert statuses(run) == ["Stopped", "Failed", "Stopped"]


def test_the_goal_stops_the_rest():
    run = grid(HELD, "1..9", parallel=2, goal=2)
    [pid] = waiting(run, 1).replicas[0].pids
    write("go-2", "")

    assert statuses(run.wait()) == ["Stopped", "Succeeded"]
    assert (codes(run), run.outputs["x"], is_alive(pid)) == (["goal-reached"], 2, False)


def test_one_trial_can_be_stopped_and_so_can_all():
    run = grid(HELD, "1..9", max_failed=1)
    waiting(run, 1).stop()
    second = waiting(run, 2)
    assert "can only be deleted with it" in mltrain("delete", second.name, status=2).stderr
    run.stop()

    assert (run.status, statuses(run)) == ("Stopped", ["Stopped", "Stopped"])
    assert not is_alive(second.replicas[0].pids[0])


def test_no_trial_is_lost_or_run_twice_when_the_kernel_and_the_recorder_die():
    with Notebook() as kernel:
        kernel.run("%load_ext jupyter_mltrain")
        kernel.run(
            f"%%experiment sturdy --minimize loss --param x=1..6 --parallel 2 --detach{HELD}"
        )
    run = mlt.get("sturdy")
    for number in range(1, 7):
        x = waiting(run, number).params["x"]
        for recorder in until(lambda: run.status and processes_with("recorder.process", run.name)):
            recorder.send_signal(signal.SIGKILL)
        write(f"go-{x}", "")

    assert sorted(trial.value for trial in run.wait().trials) == [1, 2, 3, 4, 5, 6]
    assert sorted(Path("ran").read_text().split()) == list("123456")
    with Notebook() as kernel:
        kernel.run("%load_ext jupyter_mltrain\n%mltrain attach sturdy")
        assert kernel.value("x, loss") == (1, 1)


def test_a_search_is_resumed_from_another_kernel_with_its_history(notebook):
    first = search(BOWL, {"x": "-3..3", "y": "-1..0"}, trials=5, seed=2).wait()
    earlier = points(first)
    assert "--trials 10" in notebook.fail(f"%%experiment --resume tune --trials 5\n{BOWL}")
    notebook.run(f"%%experiment --resume {first.name} --trials 99\n{BOWL}")
    first.delete()
    run = mlt.get("tune")

    assert (points(run)[:5], len(set(points(run))), len(run.trials)) == (earlier, 14, 14)
    assert notebook.value("x, y, loss") == (2, -1, 0)
    assert run.trials[0].outputs["loss"] == run.trials[0].value


def test_resuming_a_grid_tries_what_is_new_and_what_failed_for_no_fault_of_its_own():
    with pytest.raises(mlt.RunFailed):
        grid("x = 0\nlos = x", "1..3").wait()
    mended = mlt.experiment("x = 0\nloss = x", resume="tune").wait()
    assert points(mended) == [(1,), (2,), (3,)]

    shifted = mlt.experiment("x = 0\nloss = x", resume="tune", params={"x": "3..5"}).wait()
    assert points(shifted) == [(1,), (2,), (3,), (4,), (5,)]


def test_resuming_says_when_the_earlier_scores_may_not_compare():
    def doubts(code, trials, **options):
        run = mlt.experiment(code, resume="tune", trials=trials, **options).wait()
        return [each.message for each in run.findings if each.code == "code-changed"]

    code = "x = 0; scale = 2; shape = (1, 2)\nloss = x * scale * len(shape)"
    search(code, {"x": "1..9"}, trials=1).wait()

    assert doubts(f"# again\n{code}\n", 2) == []
    assert ", `scale` changed" in doubts(code, 3, set={"scale": 3})[0]
    assert ", the code changed" in doubts(f"{code} + 1", 4, set={"scale": 3})[0]


def test_a_damaged_trial_costs_only_itself():
    run = grid(HELD, "1..3")
    write("go-1", "")
    second = waiting(run, 2)
    [pid], folder = second.replicas[0].pids, second.folder
    write(folder / "run.json", "")
    for recorder in processes_with("recorder.process", run.name):
        recorder.send_signal(signal.SIGKILL)
    write("go-3", "")

    assert statuses(run.wait()) == ["Succeeded", "Failed", "Succeeded"]
    until(lambda: not is_alive(pid))
    run.delete()


def test_importance_sees_a_choice_that_the_sampler_has_learnt_to_avoid():
    code = "x = 0; kind = 'a'\nloss = 3 * (kind == '<b>') + x / 3"
    run = search(code, {"x": "0.0..1.0", "kind": ["a", "<b>", "c"]}, trials=20, seed=3).wait()

    assert run.importance()["kind"] > 0.6
    assert "<b>" not in str(run.plot(kind="parallel").data) + str(run.plot().data)


def test_a_search_and_a_trial_can_be_cloned():
    run = search(BOWL, {"x": "1..2"}).wait()
    job = run.best.clone(y=3).wait()

    assert (job.kind, job.outputs["loss"]) == ("job", 16)
    assert run.clone(y=-1).wait().best.value == 0
    with pytest.raises(mlt.Error, match="`x` is both varied"):
        run.clone(x=5)


def test_importance_and_the_plots_tell_what_matters():
    code = (
        "x = y = 0; z = 'a'\nfor step in (1, 0): print('loss =', abs(x - 1) + step + y * 1e-3, z)"
    )
    run = search(code, {"y": "1e-3..1:log", "x": "-5.0..5.0", "z": "a,b"}, trials=40, seed=0).wait()
    shares, frame = run.importance(), run.to_dataframe()

    assert next(iter(shares)) == "x"
    assert (shares["x"] > 0.5, sum(shares.values())) == (True, pytest.approx(1))
    assert list(frame) == ["trial", "name", "status", "loss", "y", "x", "z", "seconds", "reason"]
    assert frame["loss"].tolist() == [trial.value for trial in run.trials]
    assert list(run.plot().data[0].y) == run.best.history["loss"]
    assert len(run.plot().data) == 40
    assert [d.label for d in run.plot(kind="parallel").data[0].dimensions] == [*"yxz", "loss"]
    assert run.plot(kind="importance").data[0].y[0] == "x"
    with pytest.raises(mlt.Error, match="no metric `los`"):
        run.plot("los")


def test_a_script_is_searched_from_a_shell():
    script = write("fit.py", "status = 'a'\nx = 0\nassert x < 3\nprint('loss:', x + len(status))")
    space = ["--param", "x=1..3", "--param", "status=a,=1+1"]
    done = mltrain("run", script, "--minimize", "loss", *space, "--algorithm", "grid")

    def listed(*options):
        return [
            t["number"] for t in json.loads(mltrain("trials", "fit", "--json", *options).stdout)
        ]

    assert "Best: loss 2 in trial 1: x=1, status=a" in done.stderr
    assert listed() == [1, 3, 2, 4, 5, 6]
    assert listed("--filter", "failed") == [5, 6]
    assert listed("--filter", "x >= 2 loss<5") == [3]
    assert listed("--sort", "trial", "--reverse") == [6, 5, 4, 3, 2, 1]
    rows = list(csv.DictReader(io.StringIO(mltrain("trials", "fit", "--csv").stdout)))
    assert (rows[2]["params.status"], rows[2]["status"]) == ("'=1+1", "Succeeded")
    assert "no column `lss`" in mltrain("trials", "fit", "--sort", "lss", status=2).stderr
    assert "loss=2 trials=6/6" in mltrain("list", "fit").stdout
    assert mltrain("logs", "fit").stdout == "loss: 2\n"
    assert json.loads(mltrain("show", "fit", "--json").stdout)["search"]["best"]["value"] == 2


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ("", "bad-space", "needs a parameter"),
        ("--param x=", "bad-space", "is empty"),
        ("--param x={[]}", "bad-space", "is empty"),
        ("--param x=1...5", "bad-space", "neither a range nor a list"),
        ("--param x=1-5", "bad-", "x"),
        ("--param x=1,,2", "bad-space", "neither a range nor a list"),
        ("--param x={(0.1, 1)}", "bad-space", "0.1..1"),
        ("--param x=5..1", "bad-space", "Write 1..5"),
        ("--param x=0..1:log", "bad-space", "cannot reach 0"),
        ("--param x=-1.0..1:log", "bad-space", "cannot reach -1.0"),
        ("--param x=1..5:0", "bad-space", "step 0"),
        ("--param x=1..5:9", "bad-space", "step 9"),
        ("--param x=0.0..1e999", "bad-space", "1e999"),
        ("--param x={list(range(5000))}", "bad-space", "more than 1,000"),
        ("--param xx=1..5", "unknown-parameter", "Its parameters are: x"),
        ("--param unread=1..5", "unknown-parameter", "never reads"),
        ("--param x=1..5 --set x=2", "bad-parameter", "both varied"),
        ("--param x=1..5 --param x=7..9", "bad-option", "--param"),
        ("--param x=0.0..1.0 --algorithm grid", "bad-space", "Give it a step"),
        ("--param x=1..99999 --algorithm grid", "too-large", "99,999 points"),
        ("--param x=1,2 --algorithm cmaes", "bad-option", "only lists"),
        ("--param x=1..5 --maximize loss", "bad-option", "one objective"),
        ("--param x=1..5 --trials 0", "bad-option", "--trials"),
        ("--param x=1..5 --engine katib", "engine-unavailable", "needs a cluster"),
        ("--param x=1..5 --resume absent", "no-such-run", "absent"),
    ],
)
def test_bad_input_is_refused_before_any_trial(notebook, options, code, words):
    before = mlt.runs()
    error = notebook.fail(f"%%experiment --minimize loss {options}\nunread = x = 0\nloss = x")

    assert f"[{code}" in error
    assert words in error
    assert mlt.runs() == before


def test_a_job_refuses_the_options_of_a_search(notebook):
    assert "Write `%%experiment`" in notebook.fail("%%tfjob --trials 3\npass")
    assert "needs an objective" in notebook.fail("%%experiment --param x=1..2\nprint(x)")
