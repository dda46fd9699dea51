"""What travels to the replicas, what comes back, and what is refused."""

import pytest
from support.files import write


def test_functions_classes_and_data_travel_as_the_kernel_holds_them(notebook):
    notebook.run("""
        import dataclasses, enum, functools, math, os.path
        import sklearn.metrics
        scale = 1
        def scaled(v, by=scale): return v * by * offset()
        def offset(): return 0
        class Base:
            def hello(self): return "base"
        class Child(Base):
            __hidden = 7
            def hello(self): return f"{super().hello()} {self.__hidden} {math.pi:.2f}"
        @dataclasses.dataclass(frozen=True)
        class Config:
            depth: int = 2
        class Colour(enum.Enum):
            RED = 1
        @functools.lru_cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        def counter(start):
            def step():
                nonlocal start
                start += 1
                return start
            return step
        tick, double, triple = counter(10), lambda v: 2 * v, lambda v: 3 * v
        old_child = Child()
    """)
    notebook.run("scale = 100\ndef offset(): return 5\nclass Child: pass")
    notebook.run("""
        %%tfjob
        got = [scaled(2), old_child.hello(), Config().depth, fib(20), tick(), double(1), triple(1)]
        got.append(float(sklearn.metrics.accuracy_score([1, 0], [1, 1])))
        config, colour = Config(3), Colour.RED
    """)
    assert notebook.value("got") == [10, "base 7 3.14", 2, 6765, 11, 2, 3, 0.5]
    assert notebook.value("type(config) is Config, colour is Colour.RED, tick()") == (
        True,
        True,
        12,
    )


def test_only_what_the_cell_needs_is_sent(notebook):
    notebook.run("""
        import threading
        lock, unused, model, data = threading.Lock(), "not this", threading.Lock(), [1, 2]
        def report(): return model + total()
        def total(): return sum(data)
    """)
    cell = notebook.run("%%tfjob --dry-run\nmodel = 1\nlock = [lock for lock in 'ab']\nreport()")
    assert "variables:\n- data\n- report\n- total\nmodules" in cell.stdout


def test_local_modules_travel_as_they_were_at_submit(notebook):
    write("helpers/__init__.py", "")
    write("helpers/first.py", "from . import second\ndef answer(): return second.VALUE")
    second = write("helpers/second.py", "VALUE = 42")
    write("lazy.py", "NAME = 'lazy'")
    notebook.run("from helpers.first import answer")
    notebook.run("%%tfjob --as run\nimport lazy\ngot = answer(), lazy.NAME")
    second.write_text("VALUE = 'edited'")
    write("lazy.py", "raise SystemExit(3)")
    assert notebook.value("got, run.clone().wait().outputs['got']") == ((42, "lazy"),) * 2


def test_changes_reach_the_notebooks_own_objects(notebook):
    notebook.run("""
        import collections, numpy as np, pandas as pd
        from sklearn.preprocessing import StandardScaler
        class Settings: runs = 0
        scaler, log, array, gone, same = StandardScaler(), [], np.zeros(100_000), 1, [1]
        frame = pd.DataFrame({"a": [1.0, 2.0]})
        rng, counts = np.random.default_rng(0), collections.Counter()
        holder = {"scaler": scaler, "log": log, "view": array[:3], "frame": frame, "same": same}
        lazy_copy, calls = frame[["a"]], 0
        def call():
            global calls
            calls += 1
    """)
    notebook.run("""
        %%tfjob --as run
        scaler.fit([[1.0], [3.0]]); log.append(len(same)); array += 2; counts.update("aa")
        frame.loc[0, "a"] = 9; frame["b"] = 1
        drawn = rng.random(); call(); Settings.runs += 1
        pair = (log, log)
        del gone
    """)
    assert notebook.value(
        "holder['scaler'].mean_.tolist(), holder['log'], holder['view'].tolist()"
    ) == ([2.0], [1], [2.0] * 3)
    assert notebook.value("counts['a'], calls") == (2, 1)
    assert notebook.value("holder['frame'].values.tolist(), lazy_copy.a.tolist()") == (
        [[9, 1], [2, 1]],
        [1, 2],
    )
    assert notebook.value("[drawn, rng.random()] == np.random.default_rng(0).random(2).tolist()")
    assert notebook.value("pair[0] is log is pair[1], 'gone' in dir(), Settings.runs") == (
        True,
        False,
        1,
    )
    assert notebook.value("'same' in run.outputs") is False


def test_random_state_goes_out_and_comes_back(notebook):
    seed = "import random, numpy as np; random.seed(1); np.random.seed(1)"
    draw = "random.random(), float(np.random.rand())"
    notebook.run(seed)
    expected = [notebook.value(draw), notebook.value(draw)]
    notebook.run(seed)
    notebook.run(f"%%tfjob\nfirst = {draw}")
    assert [notebook.value("first"), notebook.value(draw)] == expected


def test_the_cell_behaves_as_in_the_kernel(notebook, tmp_path):
    notebook.run("""
        import matplotlib.pyplot as plt, pandas as pd
        word, n = "two words", 3
    """)
    cell = notebook.run("""
        %%tfjob --workers 2
        import asyncio, os
        print("first")
        display(pd.DataFrame({"shown": [1]}))
        print("second")
        %time timed = n * 2
        lines = !echo {word}
        await asyncio.sleep(0)
        plt.plot([1, 2])
        folder = os.getcwd()
        "the last value"
    """)
    assert notebook.value("timed, list(lines), folder") == (6, ["two words"], str(tmp_path))
    _, table, last, figure = cell.displays
    assert "<table" in table["text/html"]
    assert last["text/plain"] == "'the last value'"
    assert figure["image/png"].startswith("iVBOR")
    shown = "".join(cell.order[1:])
    assert shown.index("first") < shown.index("shown") < shown.index("second") < shown.index("Wall")
    assert cell.stdout.count("first") == 1


def test_a_returned_function_works_in_the_notebook_and_in_the_next_job(notebook):
    notebook.run("factor = 2")
    notebook.run(
        "%%tfjob\ndef times(v): return v * factor\nclass Box:\n    def get(self): return 4"
    )
    notebook.run("factor = 3")
    notebook.run("%%tfjob\nagain = times(Box().get())")
    assert notebook.value("times(2), again") == (6, 12)


def test_an_error_shows_the_cells_lines_and_changes_nothing(notebook):
    notebook.run("kept, items = 1, []\ndef helper(v):\n    return 1 / v")
    error = notebook.fail("""
        %%tfjob broken --workers 2

        kept = 2; items.append(1); print("before the error")
        helper(1 - mlt.replica().index)
    """)
    count = notebook.value("len(In) - 1")
    assert (
        f"Cell In[{count - 1}], line 4, in <module>\n    helper(1 - mlt.replica().index)" in error
    )
    assert f"Cell In[{count - 2}], line 3, in helper\n    return 1 / v" in error
    assert "worker-1 raised ZeroDivisionError" in error
    assert "jupyter_mltrain" not in error
    assert notebook.value("kept, items") == (1, [])
    assert "before the error" in notebook.value("mlt.get('broken').logs('worker-1')")


def test_one_output_that_cannot_come_back_costs_no_other(notebook):
    cell = notebook.run("""
        %%tfjob --as run
        import threading
        class Fussy:
            def __reduce__(self): return int, ("never a number",)
        before, holder, fussy, after = 1, {"lock": threading.Lock()}, Fussy(), 2
        with open("note.txt", "w") as file: file.write("x")
    """)
    assert notebook.value("before, after, 'holder' in dir()") == (1, 2, False)
    (message,) = notebook.value("[finding.message for finding in run.findings]")
    assert "`holder['lock']`" in message
    assert "`fussy` could not be loaded" in cell.stderr


def test_out_limits_what_comes_back(notebook):
    notebook.run("items = []")
    notebook.run("%%tfjob --out a,b\na, b, c = 1, 2, 3\nitems.append(1)")
    assert notebook.value("a, b, 'c' in dir(), items") == (1, 2, False, [])


def test_set_wins_over_the_notebook_and_over_the_cell(notebook):
    notebook.run("lr, tag, sizes, halved, text = 0.1, 'a', [1], 8, 'it\\'s {x} $y'")
    notebook.run("""
        %%tfjob --as run --set lr=1e-3 --set tag=007 --set epochs=9 --set sizes=2,3 \\
            --set halved=4 --set note={text} --env "NOTE=<$text>" # a comment
        import os
        epochs, note = 2, ""
        halved = halved // 2
        got = lr, tag, epochs, sizes, halved, note, os.environ["NOTE"]
    """)
    text = "it's {x} $y"
    assert notebook.value("got") == (0.001, "007", 9, [2, 3], 2, text, f"<{text}>")
    assert notebook.value("lr, epochs, run.parameters['lr']") == (0.1, 9, 0.001)
    assert notebook.value("run.clone(lr=5).wait().outputs['got'][:3]") == (5, "007", 9)


def test_unchanged_data_is_stored_once_and_freed_with_its_last_run(notebook, home):
    def large_files():
        return [path for path in home.rglob("*") if path.stat().st_size > 20_000_000]

    notebook.run("import numpy as np\nbig = np.arange(3_000_001.0)")
    notebook.run("%%tfjob --as first\ntotal = float(big.sum())\nalias = big")
    notebook.run("%%tfjob --as second --workers 2\nlast = float(big[-1])")
    assert notebook.value("last, alias is big, 'big' in second.outputs") == (3e6, True, False)
    assert len(large_files()) == 1
    notebook.run("first.delete()")
    assert len(large_files()) == 1
    notebook.run("second.delete()")
    assert large_files() == []


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%%tfjob --wrokers 2\npass", ["--wrokers", "--workers", "[unknown-option]"]),
        ("%%tfjob --workers 0\npass", ["`--workers` cannot be '0'", "from 1"]),
        ("%%tfjob --workers 500\npass", ["500 replicas", "at most 64"]),
        ("%%tfjob --workers\npass", ["--workers", "requires an argument"]),
        ("%%tfjob one two\npass", ["two"]),
        ("%%tfjob --memory 512\npass", ["`--memory`", "512Mi"]),
        ("%%tfjob --memory 900Ti\npass", ["`--memory`", "this machine has"]),
        ("%%tfjob --cpu lots\npass", ["`--cpu`", "500m"]),
        ("%%tfjob --timeout soon\npass", ["`--timeout`", "15m"]),
        ("%%tfjob --resources ps:cpu=1\npass", ["role ps", "Add `--ps 1`"]),
        ("%%tfjob --include missing.csv\npass", ["`--include`", "missing.csv"]),
        ("%%tfjob --workdir missing\npass", ["`--workdir`", "not a folder"]),
        ("%%tfjob --on cluster\npass", ["no kubeconfig", "KUBECONFIG"]),
        ("%%tfjob --on locl\npass", ["Did you mean `local`?"]),
        ("%%tfjob --workers {count}\npass", ["`count`", "not defined"]),
        ("%%tfjob --env 'A=1\npass", ["never closed"]),
        ("%%tfjob --set lrr=1\nprint(lr)", ["`lrr`", "never reads", "Did you mean `lr`?"]),
        ("%%tfjob --set lr=fast\nprint(lr)", ["`lr` is 0.1", "Give a number"]),
        ("%%tfjob --out modle\nmodel = 1", ["`modle`", "Did you mean `model`?"]),
        ("%%tfjob\n\nx = 1\nif x\n    pass", ["line 4", "if x", "[syntax-error]"]),
        ("%%tfjob\nreturn 1", ["line 2", "outside function"]),
        ("%%tfjob\n# nothing", ["no code"]),
        ("%%tfjob\nx = 1\nprint(x, lrr)", ["`lrr`, which line 3 reads", "Did you mean `lr`?"]),
        ("%%tfjob\nforgetful()", ["`never_defined`, which `forgetful` reads"]),
        ("%%tfjob\nprint(client)", ["`client.parts['lock']`", "inside the job's code"]),
        ("%%tfjob\nwrites()", ["`file`, which `writes` reads,", "an open file"]),
        ("%%tfjob\nprint(stream)", ["`stream`", "generator"]),
    ],
)
def test_bad_input_is_refused_before_anything_starts(notebook, cell, expected):
    notebook.run("""
        import threading, types
        lr, file, stream = 0.1, open("log.txt", "w"), (i for i in "ab")
        client = types.SimpleNamespace(parts={"lock": threading.Lock()})
        def forgetful(): return never_defined
        def writes(): file.write("x")
        before = len(mlt.runs())
    """)
    error = notebook.fail(cell)
    assert [words for words in expected if words not in error] == [], error
    assert len(error.splitlines()) == 2
    assert notebook.value("len(mlt.runs()) - before") == 0


def test_code_under_time_is_seen_like_any_other(notebook):
    cell = notebook.run("""
        %%tfjob --set lr=5
        %%time
        lr, api_key = 1, "abcdefgh12345"
        %time token = "ijklmnop67890"
        print(lr, api_key, token)
    """)
    assert "5 ******** ********\nCPU times" in cell.stdout


def test_loggers_keep_their_levels_and_files(notebook):
    notebook.run("""
        import logging
        log = logging.getLogger("from-the-notebook")
        log.setLevel(logging.INFO)
        log.addHandler(logging.FileHandler("train.log"))
    """)
    notebook.run("%%tfjob --workers 2 --framework none --as run\nlog.info('noted')")
    assert notebook.value("open('train.log').read(), run.logs('worker-1')") == ("noted\n",) * 2


def test_attaching_in_the_same_kernel_updates_objects_in_place(notebook):
    notebook.run("items = []; holder = [items]")
    notebook.run("%%tfjob later --detach\nitems.append(1)")
    notebook.run("%mltrain attach later")
    assert notebook.value("holder") == [[1]]


def test_a_flood_of_prints_keeps_its_start_and_its_end(notebook):
    cell = notebook.run(
        "%%tfjob --as run\nprint('start', flush=True)\nfor i in range(99_999): print(i)"
    )
    assert cell.stdout.startswith("start\n")
    assert cell.stdout.endswith("99997\n99998\n")
    assert len(cell.stdout) < 40_000
    assert notebook.value("run.logs().count('\\n')") == 100_000
