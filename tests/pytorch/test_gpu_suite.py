"""`make test-gpu` on a machine without a GPU."""

import os
import runpy
import subprocess
import sys

import pytest
from support.files import ROOT, write

RUN = ROOT / "tests/gpu/run.py"


def run_suite(*arguments, **variables):
    command = [sys.executable, RUN, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_without_a_gpu_it_says_so_and_fails():
    done = run_suite(CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (1, "")
    assert "No GPU" in done.stderr


@pytest.mark.thorough
def test_its_tests_pass_on_the_cpu_with_only_the_packages_that_it_names(tmp_path):
    needed = {*runpy.run_path(str(RUN))["PACKAGES"]}
    ours = "anywidget apprise boto3 click cmaes cronsim re2 IPython jupyter_server kubernetes"
    ours += " markdown_it nbformat optuna papermill platformdirs plotly psutil yaml rich ruamel"
    ours += " sklearn tenacity threadpoolctl tzlocal traitlets urllib3 keras playwright"
    hide = f"""
        from importlib.machinery import PathFinder
        find, hidden = PathFinder.find_spec, {set(ours.split()) - needed!r}
        PathFinder.find_spec = classmethod(
            lambda _, name, *rest: None if name in hidden else find(name, *rest)
        )
    """
    site = write(tmp_path / "hidden/sitecustomize.py", hide).parent
    done = run_suite("--on-cpu", "--tb=short", PYTHONPATH=str(site))
    assert done.returncode == 0, done.stdout + done.stderr
