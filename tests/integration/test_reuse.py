"""A step is reused only while all that it has read is known and unchanged."""

import json
import os
import random
import socket
import sqlite3
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.files import write
from support.kernels import Notebook

import jupyter_mltrain as mlt

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux reports the reads.")

C = "import ctypes; libc = ctypes.CDLL(None)\n"


def run(sources, **options):
    """Each source is text, or that with the step's options."""
    pairs = {name: s if isinstance(s, tuple) else (s, {}) for name, s in sources.items()}
    steps = [mlt.step(source, name, **own) for name, (source, own) in pairs.items()]
    return mlt.pipeline(steps, parallel=3, **options).wait()


def reasons(pipeline):
    """Why each step that was not reused has run."""
    return {name: step.cache_reason for name, step in pipeline.steps.items() if not step.cached}


def parquet(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame({"a": [value]}).to_parquet(path)


def hdf5(path, value):
    with h5py.File(path, "w") as file:
        file["a"] = value


def rewrite_keeping_size_and_time(path, text):
    before = Path(path).stat()
    write(path, text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def relink(link, target):
    Path(link).unlink(missing_ok=True)
    Path(link).symlink_to(target)


def install(version):
    write("packages/pk/__init__.py", "")
    for old in Path("packages").glob("*.dist-info"):
        old.rename(f"packages/pk-{version}.dist-info")
    write(f"packages/pk-{version}.dist-info/METADATA", f"Name: pk\nVersion: {version}")


def check_reused_until_changed(cases):
    """Each case has a step's code, what makes its `o` 1 or 22, and a word of why it then runs."""
    sources = {name: source for name, (source, _, _) in cases.items()}

    def results(pipeline):
        return {name: step.outputs["o"] for name, step in pipeline.steps.items()}

    for _, give, _ in cases.values():
        give(1)
    assert results(run(sources)) == dict.fromkeys(cases, 1)
    write("unrelated.txt", "")
    assert reasons(run(sources)) == {}

    for _, give, _ in cases.values():
        give(22)
    changed = run(sources)
    assert results(changed) == dict.fromkeys(cases, 22)
    for name, (_, _, word) in cases.items():
        assert word in changed.steps[name].cache_reason


def test_what_libraries_in_c_read_counts():
    database = sqlite3.connect("live.db", isolation_level=None)
    database.execute("create table t(a)")
    Path("tables").mkdir()
    cases = {
        "parquet": (
            "import pyarrow.parquet as pq; o = max(pq.read_table('sa' + 'les')['a'].to_pylist())",
            lambda n: parquet(f"sales/day{n}.parquet", n),
            "sales/day22.parquet",
        ),
        "hdf5": (
            "import h5py\nwith h5py.File('a' + '.h5') as f: o = int(f['a'][()])",
            lambda n: hdf5("a.h5", n),
            "a.h5",
        ),
        "sqlite": (
            "import sqlite3\n"
            "[o] = sqlite3.connect('li' + 've.db').execute('select max(a) from t').fetchone()",
            lambda n: database.execute("insert into t values(?)", [n]),
            "live.db",
        ),
        "duckdb": (
            "import duckdb\n"
            "[[o]] = duckdb.sql(\"select max(a) from 'tables/*.parquet'\").fetchall()",
            lambda n: parquet(f"tables/{n}.parquet", n),
            "tables/22.parquet",
        ),
    }
    check_reused_until_changed(cases)
    database.close()


def test_files_modules_and_variables_count_however_they_are_read(monkeypatch):
    write("v1/n", "1"), write("v22/n", "22"), write("optional/other.py", "")
    cases = {
        "same size and time": (
            "o = int(open('kept.txt').read())",
            lambda n: (rewrite_keeping_size_and_time if n > 1 else write)("kept.txt", f"{n:2}"),
            "kept.txt",
        ),
        "only its size": (
            "import os; o = os.path.getsize('si' + 'zed')",
            lambda n: write("sized", "." * n),
            "sized",
        ),
        "missing": (
            C + "o = 1 if libc.access(b'flag22', 0) else 22; del libc",
            lambda n: write(f"flag{n}", ""),
            "flag22",
        ),
        "link": (
            "import os; o = int(open(os.path.realpath('latest') + '/n').read())",
            lambda n: relink("latest", f"v{n}"),
            "latest",
        ),
        "forked": (
            "import multiprocessing as m, pathlib\n"
            "with m.Pool(1) as p: o = int(p.apply(pathlib.Path('fork').read_text))\ndel p",
            lambda n: write("fork", str(n)),
            "fork",
        ),
        "helper": (
            "import sys; sys.path.append('src')\nimport helper; o = helper.V; del helper",
            lambda n: write("src/helper.py", f"V = {n}"),
            "src/helper.py",
        ),
        "optional": (
            "import sys; sys.path.append('optional')\n"
            "try: from extra22 import o\nexcept ImportError: o = 1",
            lambda n: write(f"optional/extra{n}.py", f"o = {n}"),
            "extra22.py",
        ),
        "package": (
            "import sys, importlib.metadata as m; sys.path.append('packages')\n"
            "import pk; o = int(m.version('pk')); del pk",
            install,
            "the package `pk`",
        ),
        "variable": (
            "import os; o = int(os.getenv('scale'))",
            lambda n: monkeypatch.setenv("scale", str(n)),
            "variable `scale`",
        ),
        "variable in C": (
            "import time; o = time.timezone // 3600",
            lambda n: monkeypatch.setenv("TZ", f"UTC+{n}"),
            "variable `TZ`",
        ),
    }
    check_reused_until_changed(cases)


def test_a_step_s_own_files_are_outputs_unless_it_has_read_them_first(monkeypatch):
    write("count", "0")
    sources = {
        "saves": "import h5py, os, tempfile\nos.makedirs('out', exist_ok=True)\n"
        "h5py.File('model.h5', 'w').close()\nopen('log', 'a').write('.')\n"
        "with tempfile.TemporaryDirectory() as d: open(d + '/a', 'w').close(); os.listdir(d)",
        "counts": "n = int(open('count').read()) + 1; open('count', 'w').write(str(n))",
        "appends": "open('lines', 'a').write('.'); length = len(open('lines').read())",
        "computes": "import time; now = time.time()",
    }
    run(sources)
    write("log", "another's")
    assert list(reasons(run(sources))) == ["counts", "appends"]
    del sources["appends"]
    for change in (lambda: write("model.h5", ""), Path("model.h5").unlink):
        change()
        assert "model.h5 changed" in reasons(run(sources))["saves"]
        assert list(reasons(run(sources))) == ["counts"]
    monkeypatch.setenv("UNRELATED", "1")
    assert "computes" not in reasons(run(sources))
    assert Path("count").read_text() == "7"


def test_a_step_in_doubt_runs_and_says_why_unless_it_is_vouched_for():
    write("in.txt", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        sources = {
            "socket": f"import socket; socket.create_connection({address}).close(); x = 1",
            "program": "import subprocess; y = subprocess.check_output(['cat', 'in.txt'])",
            "aliased": "from os import system as do; z = do('true')",
            "unwatched": ("w = open('in' + '.txt').read()", {"no_watch": True}),
            "later": "total = x + int(y)",
        }
        run(sources)
        found = reasons(run(sources))
        assert found.keys() == sources.keys() - {"later"}
        assert f"it opens a socket to 127.0.0.1:{address[1]}" in found["socket"]
        assert "it starts a program" in found["program"]
        assert "it starts a program" in found["aliased"]
        assert "`--no-watch`" in found["unwatched"]
        assert all("`--cache`" in reason for reason in found.values())

        one = sources | {"socket": (sources["socket"], {"cache": True})}
        assert "socket" not in reasons(run(one))
        assert reasons(run(sources, cache=True)) == {}
        write("in.txt", "22")
        assert reasons(run(sources, cache=True)).keys() == {"program", "unwatched", "later"}


def test_what_any_worker_or_trial_reads_counts():
    write("of-1", "1"), write("of-0", "1"), write("trial-1", "1"), write("trial-2", "2")
    search = {"minimize": "loss", "params": {"n": [1, 2]}, "algorithm": "grid"}
    sources = {
        "workers": (
            "import jupyter_mltrain as mlt; text = open(f'of-{mlt.replica().index}').read()",
            {"workers": 2},
        ),
        "search": ("loss = int(open(f'trial-{n}').read())", search),
    }
    assert (run(sources).outputs["n"], reasons(run(sources))) == (1, {})
    write("of-1", "22"), write("trial-2", "0")
    changed = run(sources)
    assert (changed.outputs["n"], reasons(changed).keys()) == (2, sources.keys())


def test_values_that_are_equal_but_of_other_types_differ():
    shown = []
    for value in (np.float32(0.5), 0.5, Path("a"), "a"):
        step = eval("mlt.step('kind = type(v).__name__', 'a')", {"mlt": mlt, "v": value})
        shown.append(mlt.pipeline([step]).wait().outputs["kind"])
    assert shown == ["float32", "float", "PosixPath", "str"]


def test_watching_does_not_fail_calls_that_signals_interrupt():
    code = """
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        found = sum(os.path.exists(".") for _ in range(3000))
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert run({"timed": code}).outputs["found"] == 3000


def test_a_seeded_pipeline_gives_the_same_numbers_and_others_draw_anew():
    with Notebook() as notebook:  # its own, as earlier cells may have set a seed
        notebook.run("%load_ext jupyter_mltrain\nimport numpy as np, random")
        notebook.run("%%step draw\nnumbers = np.random.rand(), random.random()")
        notebook.run("%%step plain\ntext = str(np.array([1 / 3]))")

        def rerun(before="", options=""):
            notebook.run(f"{before}\n%pipeline {options} --as run")
            ran = "[name for name, step in run.steps.items() if not step.cached]"
            return notebook.value(f"numbers, {ran}")

        unseeded, _ = rerun()
        assert rerun("np.random.rand(), random.random()") == (unseeded, [])
        assert set(rerun(options="--no-cache")[0]).isdisjoint(unseeded)

        notebook.run("def prepare(n): [each(n) for each in (np.random.seed, random.seed)]")
        first, ran = rerun("prepare(1)")
        assert ran == ["draw"]
        assert rerun(options="--no-cache")[0] == first
        assert rerun() == (first, [])
        assert set(rerun("prepare(2)")[0]).isdisjoint(first)
        assert rerun("prepare(1)") == (first, [])
        assert "plain" in rerun("np.set_printoptions(precision=2)")[1]
        assert notebook.value("text") == "[0.33]"


def test_a_seed_is_known_without_any_cells_and_holds_for_a_schedule(own_home):
    before = random.getstate()
    source = "import random; x = random.random()"
    drawn = []
    for seed in (1, 2, 1):
        random.seed(seed)
        drawn.append(run({"draw": source}).outputs["x"])
    schedule = mlt.pipeline([mlt.step(source, "draw")], "nightly", schedule="@yearly")
    random.setstate(before)
    [state] = own_home.glob("schedules/*/schedule.json")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"next": time.time()}))
    schedule.fire_if_due()

    assert mlt.get("nightly").wait().outputs["x"] == drawn[0] == drawn[2] != drawn[1]


@pytest.mark.thorough
def test_training_on_a_folder_of_images_is_reused_until_one_changes(notebook):
    def save(name, shade):
        path = Path("images", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((4, 4, 3), shade, "uint8")).save(path)

    for number in range(8):
        save(f"{number % 2}/{number}.png", number)
    notebook.run("import keras, tensorflow as tf; keras.utils.set_random_seed(0)")
    notebook.run("""
        %%step train --workers 2 --out model
        data = keras.utils.image_dataset_from_directory("images", image_size=(4, 4), batch_size=4)
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(data, verbose=0)
        model.save("model.keras")
    """)
    notebook.run("%%step count\ncount = len(tf.io.gfile.glob('images/*/*.png'))")

    def rerun():
        notebook.run("%pipeline --as run")
        return notebook.value("{n: s.cache_reason for n, s in run.steps.items() if not s.cached}")

    rerun()
    assert rerun() == {}
    assert sum(path.endswith(".png") for path in notebook.value("run.data")) == 8
    save("0/0.png", 200), save("1/new.png", 1)
    found = rerun()
    assert "0/0.png" in found["train"]
    assert "1/new.png" in found["count"]
