"""Threads, pools and forks in a job, errors that come of its workers, and partial outputs."""

import textwrap

import pytest
from support.runs import DIGITS, codes, failure_of

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


def start(code, **options):
    return mlt.tfjob(textwrap.dedent(code), **options)


def test_threads_and_the_work_of_pools_are_waited_for():
    code = """
        import concurrent.futures, threading, time
        done = []
        def later(name, then=None):
            time.sleep(0.2)  # the cell ends first
            done.append(name)
            if then:
                then()
        pool = concurrent.futures.ThreadPoolExecutor(1)
        inner = threading.Thread(target=later, args=["inner", lambda: pool.submit(later, "pool")])
        threading.Thread(target=later, args=["outer", inner.start]).start()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    """
    assert start(code, out=["done"]).wait().outputs["done"] == ["outer", "inner", "pool"]


def test_open_pools_run_the_notebooks_functions_and_do_not_hold_the_run_up(notebook):
    notebook.run("offset = 10\ndef shift(x): return x + offset")
    notebook.run("""
        %%tfjob pools --framework none --out results --timeout 200s
        import concurrent.futures, joblib, multiprocessing
        def twice(x): return 2 * shift(x)
        pool = multiprocessing.Pool(1)
        executor = concurrent.futures.ProcessPoolExecutor(1)
        results = [pool.map(shift, [1]), list(executor.map(twice, [2]))]
        results.append(joblib.Parallel(2)(joblib.delayed(twice)(i) for i in [3, 4]))
    """)
    assert notebook.value("results") == [[11], [24], [26, 28]]


def test_a_forked_childs_exit_is_its_own():
    code = """
        import os, sys
        statuses = []
        for ending in ("pass", "sys.exit()", "sys.exit(3)", "sys.exit('bad')", "1 / 0"):
            pid = os.fork()
            if pid == 0:
                exec(ending)
                break
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """
    run = start(code).wait()
    assert run.outputs["statuses"] == [0, 0, 3, 1, 1]
    assert "ZeroDivisionError" in run.logs()


@pytest.mark.parametrize(
    "line",
    [
        "os.mkdir('results')",
        "os.remove('old')",
        "shutil.rmtree('logs')",
        "sqlite3.connect('db').execute('create table t (a)')",
    ],
)
def test_an_error_that_comes_of_every_worker_running_the_cell_says_so(line, tmp_path):
    (tmp_path / "old").touch()
    (tmp_path / "logs").mkdir()
    failure = failure_of(start(f"import os, shutil, sqlite3\n{line}", workers=2))
    assert "Every worker runs the whole cell" in failure.message
    assert "exist_ok=True" in failure.hint


def test_other_errors_blame_neither_the_workers_nor_the_code(tmp_path):
    failure = failure_of(start("open('absent')", workers=2))
    assert "Every worker" not in failure.message
    assert f"Relative paths start at {tmp_path}" in failure.hint
    assert "Every worker" not in failure_of(start("import os; os.mkdir('.')")).message


def test_a_model_that_was_trained_before_an_error_can_be_had(notebook):
    notebook.run(DIGITS + "model = build()")
    error = notebook.fail("""
        %%tfjob boom --workers 2 --as run
        model.fit(x, y, epochs=2, batch_size=120)
        rows = (row for row in x)
        1 / 0
    """)
    name = notebook.value("run.name")
    assert "ZeroDivisionError" in error
    assert f"%mltrain attach {name} --partial" in error
    assert notebook.value("dict(run.outputs), int(model.optimizer.iterations)") == ({}, 0)
    assert notebook.value("int(run.partial_outputs['model'].optimizer.iterations)") == 4
    notebook.run("same = model")
    assert "`rows` did not come back" in notebook.run("%mltrain attach boom --partial").stderr
    assert notebook.value("same is model, int(model.optimizer.iterations)") == (True, 4)


def test_the_partial_outputs_of_a_function_are_its_variables_in_the_last_attempt():
    def train():
        marks = mlt.checkpoint_dir() / "marks"
        with marks.open("a") as file:
            file.write("x")
        attempts = len(marks.read_text())
        raise ValueError(attempts)

    run = mlt.tfjob(train, retries=1)
    failure_of(run)
    assert run.partial_outputs["attempts"] == 2
    assert not run.outputs


def test_a_crash_while_partial_outputs_are_stored_does_not_hide_the_error(notebook):
    error = notebook.fail("""
        %%tfjob crash --framework none --as run
        import os
        class Crashes:
            def __reduce__(self): os._exit(9)
        value = Crashes()
        1 / 0
    """)
    assert "ZeroDivisionError" in error
    assert "--partial" not in error
    assert codes(mlt.get(notebook.value("run.name"))) == ["code-error"]
    assert "has no partial outputs" in notebook.fail("%mltrain attach crash --partial")
