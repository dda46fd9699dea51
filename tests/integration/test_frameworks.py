"""Which framework a job gets, and what is said when one is absent or broken."""

import importlib.metadata
import json
import platform
import shutil
from pathlib import Path

import pytest
import yaml
from support.commands import mltrain
from support.files import write, write_wheel
from support.kernels import Notebook
from support.runs import codes, failure_of

import jupyter_mltrain as mlt

NUMPY = f"numpy {importlib.metadata.version('numpy')}"
PYTHON = f"Python {platform.python_version()}"


@pytest.fixture
def install(own_home, monkeypatch):
    """Install a package for the processes that the test starts."""
    site = Path("site-packages").absolute()
    monkeypatch.setenv("PYTHONPATH", str(site))
    return lambda *package, **more: shutil.unpack_archive(
        write_wheel(*package, **more), site, "zip"
    )


def planned(capsys, starter, code, **options):
    starter(code, dry_run=True, **options)
    plan = yaml.safe_load(capsys.readouterr().out)
    return plan["kind"], plan["framework"]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("print('hello')", "job"),
        ("import sklearn", "job"),
        ("import keras", "tfjob"),
        ("import helper", "tfjob"),
    ],
)
def test_a_script_gets_the_framework_that_it_uses(code, kind):
    write("helper.py", "import tensorflow")
    plan = mltrain("run", write("train.py", code), "--dry-run").stdout
    assert yaml.safe_load(plan)["kind"] == kind


def test_the_option_wins_and_the_setting_is_for_code_that_uses_no_framework(capsys, monkeypatch):
    assert planned(capsys, mlt.tfjob, "pass") == ("tfjob", "tensorflow")
    assert planned(capsys, mlt.tfjob, "import keras", framework="none") == ("job", "none")
    monkeypatch.setenv("MLTRAIN_FRAMEWORK", "none")
    assert planned(capsys, mlt.tfjob, "pass") == ("job", "none")
    assert planned(capsys, mlt.tfjob, "import keras") == ("tfjob", "tensorflow")


@pytest.mark.parametrize(
    ("code", "framework"),
    [
        ("import os\nos.environ['KERAS_BACKEND'] = 'jax'\nimport keras", "jax"),
        ("import os\nos.environ.setdefault('KERAS_BACKEND', 'torch')\nimport keras", "pytorch"),
        ("import os\nos.environ.get('KERAS_BACKEND', 'torch')\nimport keras", "tensorflow"),
        ("import jax", "none"),
        ("try: import tensorflow\nexcept ImportError: pass\nimport torch", "pytorch"),
        ("try: import tensorflow\nexcept ImportError: pass", "tensorflow"),
    ],
)
def test_the_backend_of_keras_and_the_required_imports_choose(install, code, framework):
    install("jax", "1")
    install("torch", "1")
    plan = mltrain("run", write("train.py", code), "--dry-run").stdout
    assert yaml.safe_load(plan)["framework"] == framework


@pytest.mark.parametrize("settings", ["", "[]", '{"backend": 3}', '{"backend": "tensorflow"}'])
def test_keras_has_tensorflow_unless_its_settings_name_another(capsys, monkeypatch, settings):
    monkeypatch.setenv("KERAS_HOME", str(write("home/keras.json", settings).parent))
    assert planned(capsys, mlt.tfjob, write("a.py", "import keras")) == ("tfjob", "tensorflow")


def test_an_optional_import_needs_no_framework(own_home, without_frameworks):
    helper = """
        try: import torch
        except ImportError: torch = None
        def seed():
            if torch: torch.manual_seed(0)
            try:
                import tensorflow as tf
                tf.keras.utils.set_random_seed(0)
            except ImportError: print("without")
    """
    write("helper.py", helper)
    assert mltrain("run", write("train.py", "import helper; helper.seed()")).stdout == "without\n"


@pytest.mark.parametrize(("version", "status"), [("3.8.0", 2), ("3.9.0", 0), ("4.1.0", 0)])
def test_only_a_keras_that_is_too_old_is_refused_on_several_workers(install, version, status):
    install("keras", version)
    script = write("train.py", "import keras\nkeras.Sequential().fit()")
    said = mltrain("run", script, "--workers", 2, "--dry-run", status=status).stderr
    assert ("too old to train on several workers" in said) == bool(status)


def test_plain_code_runs_with_no_framework_installed(own_home, without_frameworks):
    script = write("plain.py", "print('hello')")
    assert mltrain("run", script).stdout == "hello\n"
    assert mltrain("run", script, "--framework", "none", "--workers", 2).stdout == "hello\n"
    assert "No framework is installed" in mltrain("doctor").stdout

    with Notebook() as kernel:
        kernel.run("%load_ext jupyter_mltrain\nx = 20")
        kernel.run("%%tfjob --workers 2\nx += 1")
        kernel.run("%%pytorchjob\nx *= 2")
        assert kernel.value("x") == 42
        assert "'numpy>=1.26,<2.6'" in kernel.fail("%%tfjob\nimport keras")


def test_a_framework_that_the_job_was_not_set_up_for_is_pointed_out(install):
    install("torch", "1")
    install("wrapper", "1", "import torch")
    code = "import jupyter_mltrain as mlt\nif mlt.replica().index: import wrapper"
    mltrain("run", write("train.py", code), "--workers", 2)

    [finding] = mlt.get("train").findings
    assert (finding.code, finding.hint) == ("separate-copies", "Add `--framework pytorch`.")


def test_a_framework_that_fails_to_import_is_named_by_the_run_and_the_doctor(install):
    install("tensorflow_cpu", "2.99", "import numpy\nlen._tf_api_names", module="tensorflow")
    said = mltrain("run", write("train.py", "import keras"), "--retries", 2, status=1).stderr
    [finding] = mlt.get("train").findings
    report = json.loads(mltrain("doctor", "--json", status=1).stdout)
    [diagnosis] = [each for each in report["findings"] if each["severity"] == "error"]

    assert finding.code == diagnosis["code"] == "broken-package"
    for text in (finding.message, diagnosis["message"]):
        for words in ("has tensorflow_cpu 2.99", NUMPY, PYTHON, "_tf_api_names"):
            assert words in text
    assert finding.hint == diagnosis["hint"]
    assert '"numpy>=1.26,<2.6"' in finding.hint
    assert "Fix the code" not in said


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import os; os.kill(os.getpid(), 4)", "killed by signal 4"),
        ("", "PyTorch cannot train: ModuleNotFoundError"),
    ],
)
def test_the_doctor_outlives_a_framework_that_crashes_or_cannot_train(install, code, words):
    install("torch", "1", code)
    write("site-packages/sitecustomize.py", "import sys; sys.modules['tensorflow'] = None")
    said = mltrain("doctor", status=1).stdout

    assert words in said
    assert "[broken-package]" in said


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import absent", "ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("try: 1 / 0\nexcept Exception as error: raise RuntimeError('no') from error", "Runtime"),
    ],
)
def test_any_package_that_fails_to_import_is_named(install, code, error):
    install("library", "3.1", code)
    failure = failure_of(mlt.tfjob("import library", framework="none"))

    assert failure.code == "broken-package"
    assert f"worker-0 has library 3.1, which fails to import with {PYTHON}" in failure.message
    assert error in failure.message


def test_a_search_ends_at_its_first_trial_when_a_package_is_broken(install):
    install("library", "3.1", "1 / 0")
    run = mlt.experiment("import library\nloss = x", minimize="loss", params={"x": "1..9"})

    assert (failure_of(run).code, len(run.trials)) == ("broken-package", 1)


@pytest.mark.parametrize(
    "code", ["import mine", "from library import absent", "import library; library.fail()"]
)
def test_the_users_own_mistakes_are_not_put_down_to_a_package(install, code):
    install("library", "3.1", "def fail(): 1 / 0")
    write("mine.py", "import library\nlibrary.fail()")
    mltrain("run", write("train.py", code), status=1)

    assert codes(mlt.get("train")) == ["code-error"]
