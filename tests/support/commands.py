"""The real `mltrain` and `papermill` commands."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.files import ROOT
from support.waiting import PATIENCE


def mltrain(*arguments, status=0, **keywords):
    command = [Path(sys.executable).with_name("mltrain"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **keywords)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def papermill(notebook, *arguments, status=0, python=sys.executable):
    """Its log. The output is `out.ipynb`."""
    command = [python, "-m", "papermill", notebook, "out.ipynb", "--log-output", *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


def accuracy_of_example(name, *arguments, **keywords):
    """Run a copy of it, and read the percentage that it prints last."""
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    log = papermill(name, *arguments, **keywords)
    return float(re.findall(r"accuracy[\w ]*: ([\d.]+)%", log)[-1])
