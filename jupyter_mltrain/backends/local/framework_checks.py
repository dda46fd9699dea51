"""Checks that each installed framework can be imported, and can take one step of training."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...manifests.document import Diagnosis, Severity
from ...runtime import frameworks, self_test
from ...runtime.frameworks import Framework

_TIMEOUT_SECONDS = 180


def examine() -> list[Diagnosis]:
    """Return a diagnosis of each installed framework, or a note that there is none."""
    choices = [each for each in frameworks.CHOICES.values() if not each.is_plain_python]
    installed = [each for each in choices if frameworks.is_installed(each)]
    if not installed:
        message = "No framework is installed, so only plain Python can run on this machine."
        extras = " or ".join(f"`{each.name}`" for each in choices)
        hint = f"To train here, install the extra {extras}."
        return [Diagnosis(Severity.NOTE, "missing-package", message, hint)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_try_in_child_process, installed))


def _try_in_child_process(framework: Framework) -> Diagnosis:
    """Test a framework elsewhere, as a broken one can crash or hang, and none can be unloaded."""
    name = framework.title
    # A running job may need all of a GPU's memory.
    environment = {**frameworks.START_ENVIRONMENT, **os.environ, "CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as folder:
        report_file = Path(folder, "report.json")
        command = [sys.executable, "-P", "-m", self_test.__name__, framework.name, str(report_file)]
        try:
            child = subprocess.run(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            message = f"{name} did not take one step of training within {_TIMEOUT_SECONDS} s."
            return _broken(framework, message)
        if not report_file.exists():
            message = f"{name} crashes the process that uses it: {_how_it_ended(child.returncode)}."
            last_line = child.stderr.strip().rpartition("\n")[2]
            return _broken(framework, message, last_line)
        report = json.loads(report_file.read_bytes())
    if report["works"]:
        return Diagnosis(Severity.OK, "framework", report["message"], "")
    return Diagnosis(Severity.ERROR, "broken-package", report["message"], report["hint"])


def _broken(framework: Framework, message: str, evidence: str = "") -> Diagnosis:
    module = framework.module
    hint = f'`python -X faulthandler -c "import {module}"` shows where. Install another build.'
    return Diagnosis(Severity.ERROR, "broken-package", message, hint, evidence)


def _how_it_ended(status: int) -> str:
    if status < 0:
        return f"it was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}"
