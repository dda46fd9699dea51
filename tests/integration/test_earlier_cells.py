"""What earlier cells have set up in modules and libraries holds in a job too."""

from pathlib import Path

import pytest
from support.files import write
from support.kernels import Notebook

JOB = "%%tfjob --framework none --as run\n"


@pytest.fixture
def kernel():
    """A kernel of the test's own, as what it sets up would outlast it."""
    with Notebook() as notebook:
        notebook.run("%load_ext jupyter_mltrain")
        yield notebook


def test_settings_registrations_and_imports_travel(kernel):
    kernel.run("""
        import csv, decimal, warnings, numpy as np, pandas as pd, sklearn
        from sklearn.experimental import enable_iterative_imputer
        from tqdm import tqdm
        tqdm.pandas(disable=True)
        csv.register_dialect("pipes", delimiter="|")
        @pd.api.extensions.register_dataframe_accessor("size_of")
        class Size:
            def __init__(self, frame): self.rows = len(frame)
        pd.DataFrame.twice = lambda frame: 2 * len(frame)
        def set_up():
            pd.set_option("display.float_format", lambda value: f"<{value:.0f}>")
            np.set_printoptions(precision=2)
            sklearn.set_config(assume_finite=True)
            decimal.getcontext().prec = 3
        set_up()
        warnings.filterwarnings("error", "fatal")
        frame = pd.DataFrame({"a": [-1.0]})
    """)
    kernel.run("""
        %%tfjob --framework none --as run
        from sklearn import get_config
        from sklearn.impute import IterativeImputer
        got = [float(frame.a.progress_apply(abs).sum()), frame.size_of.rows, frame.twice()]
        got += [csv.get_dialect("pipes").delimiter, frame.a.to_string(index=False).strip()]
        got += [str(np.array([1 / 3])), get_config()["assume_finite"], str(decimal.Decimal(1) / 3)]
        try: warnings.warn("fatal")
        except UserWarning: got.append("raised")
        pd.set_option("display.max_rows", 7)
    """)
    assert kernel.value("got") == [1, 1, 2, "|", "<-1>", "[0.33]", True, "0.333", "raised"]
    assert kernel.value("pd.get_option('display.max_rows'), len(run.findings)") == (7, 0)


def test_the_state_of_local_modules_travels_both_ways(kernel):
    write(
        "registry.py",
        """
        import os, threading
        LOCK, PROCESS, MISSING, MODELS, calls = threading.Lock(), os.getpid(), object(), {}, 0
        class Config:
            rate = 1
        def register(function):
            MODELS[function.__name__] = function
            return function
        def count():
            global calls
            calls += 1
            return calls
        def is_missing(value, missing=MISSING): return value is missing
        def base(): return 1
        def derived(): return base() + 1
        """,
    )
    write("plugin.py", "import csv\ncsv.register_dialect('plugged', delimiter=';')")
    write("prepare.py", "open('prepared.txt', 'a').write('once')")
    kernel.run("""
        import csv, os, plugin, prepare, registry
        from registry import MISSING, Config as Settings
        @registry.register
        def small(): return "small"
        registry.count(); Settings.rate = 5; registry.base = lambda: 10
    """)
    kernel.run("""
        %%tfjob --framework none --as run
        import registry as again
        got = [again.MODELS["small"](), again.count(), again.Config.rate, again.derived()]
        got += [again.is_missing(MISSING), again.PROCESS == os.getpid()]
        got.append(csv.get_dialect("plugged").delimiter)
        again.Config.rate = 6; again.MODELS["other"] = None
    """)
    assert kernel.value("got") == ["small", 2, 5, 11, True, True, ";"]
    back = "registry.calls, Settings.rate, list(registry.MODELS), registry.MODELS['small'] is small"
    assert kernel.value(back) == (2, 6, ["small", "other"], True)
    assert kernel.value("sorted(run.outputs), open('prepared.txt').read()") == (
        ["again", "got"],
        "once",
    )


def test_a_closure_or_a_cached_function_brings_its_module(notebook):
    write("makers_of_closures.py", "STEP = 2\ndef adder(n): return lambda v: v + n + STEP")
    write("cached_helpers.py", "import functools\n@functools.cache\ndef nine(): return 9")
    notebook.run("""
        import importlib; importlib.invalidate_caches()
        from cached_helpers import nine
        from makers_of_closures import adder
        add = adder(1)
    """)
    notebook.run(JOB + "got = add(nine())")
    Path("makers_of_closures.py").unlink()
    write("cached_helpers.py", "")
    assert notebook.value("got, run.clone().wait().outputs['got']") == (12, 12)


def test_set_up_that_stays_behind_is_named_by_its_line(kernel):
    library = """
        _state = {}
        def set_token(token): _state["token"] = token
        def fetch(): return _state["token"]
    """
    write("site-packages/remote_service.py", library)
    kernel.run("import sys; sys.path.append('site-packages')")
    kernel.run("import remote_service\nremote_service.set_token('hunter2-hunter2')")
    error = kernel.fail("%%tfjob lost --framework none\nremote_service.fetch()")
    assert "`remote_service.set_token(…)` at Cell In[3], line 2" in error
    assert "Fix the code" not in error
    assert "hunter2" not in error
    kernel.run(JOB + "name = remote_service.__name__")
    assert kernel.value("[finding.code for finding in run.findings]") == ["setup-left-behind"]


def test_what_a_process_has_one_of_is_not_copied(kernel):
    write(
        "01_draws.py",
        """
        from os import environ
        from random import randint
        from numpy.random import default_rng, rand
        generator = default_rng(0)
        def draw(): return randint(0, 10**9), rand()
        def draw_own(): return generator.random()
        """,
    )
    kernel.run("""
        import importlib, os, random, numpy as np
        from random import randint
        draws = importlib.import_module("01_draws")
        def seeded():
            random.seed(0); np.random.seed(0)
            return randint(0, 10**9), *draws.draw()
        expected, own = seeded(), [draws.draw_own()]
    """)
    kernel.run("""
        %%tfjob --framework none --env JOB_TOKEN=hunter2-hunter2
        os.environ["OMP_PLACES"] = "cores"
        got = seeded()
        own.append(draws.draw_own())
    """)
    assert kernel.value("got == expected == seeded()")
    assert kernel.value("[*own, draws.draw_own()] == np.random.default_rng(0).random(3).tolist()")
    assert kernel.value("'JOB_TOKEN' in os.environ, draws.environ is os.environ") == (False, True)


def test_settings_that_travel_do_not_break_the_job(kernel):
    write("outdated.py", "import warnings\nwarnings.warn('old', FutureWarning)\nN = 1")
    kernel.run("""
        import pickle, warnings, matplotlib, outdated
        matplotlib.colormaps.register(matplotlib.colors.ListedColormap(["red", "blue"], "two"))
        matplotlib.rcParams["image.cmap"] = "two"
        warnings.simplefilter("error", FutureWarning)
    """)
    kernel.run("""
        %%tfjob --framework none
        import matplotlib.cm
        got = [outdated.N, matplotlib.cm.ScalarMappable().to_rgba([0, 1]).tolist()]
        got.append(pickle.loads(pickle.dumps(warnings.filters)) == warnings.filters)
    """)
    assert kernel.value("got") == [1, [[1, 0, 0, 1], [0, 0, 1, 1]], True]


def test_a_secret_in_a_package_is_masked_and_a_change_to_one_is_named(kernel):
    write("site-packages/service.py", "CONFIG = {}\ndef call(): raise ValueError(CONFIG)")
    write("own_settings.py", "")
    kernel.run("import sys; sys.path.append('site-packages')")
    kernel.run("import service; service.CONFIG['api_key'] = 'hunter2-hunter2'")
    error = kernel.fail("%%tfjob --framework none\nservice.call()")
    assert "'api_key': '********'" in error
    assert "hunter2" not in error
    kernel.run(JOB + "import own_settings; own_settings.a = sys.a = 1\nservice.retries = 3")
    assert kernel.value("[finding.message for finding in run.findings]") == [
        "Line 3 changes `service.retries` for the job, and the notebook keeps its own."
    ]
