"""Runs the tests that need a GPU, from this checkout and with the Python that runs this file.

That Python needs PyTorch with CUDA. Those of the `PACKAGES` that it lacks are installed in
`.venv/gpu`. For a machine without a package index, copy that folder from one that has run this.

With `--on-cpu` the same tests run without a GPU, which checks only the tests themselves.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parents[1]
ADDED = ROOT / ".venv/gpu"
# What a local job of the Python API imports, and pytest: the package of each module.
PACKAGES = {
    "cloudpickle": "cloudpickle",
    "numpy": "numpy",
    "platformdirs": "platformdirs",
    "psutil": "psutil",
    "pytest": "pytest",
    "threadpoolctl": "threadpoolctl",
    "yaml": "pyyaml",
}


def check_for_a_gpu():
    if not importlib.util.find_spec("torch"):
        sys.exit(f"{sys.executable} has no PyTorch. Name one that has, in GPU_PYTHON.")
    ask = "import torch; raise SystemExit(not torch.cuda.is_available())"
    if subprocess.run([sys.executable, "-c", ask]).returncode:
        sys.exit(f"No GPU: PyTorch in {sys.executable} sees none, so no test has run.")


def add_missing_packages():
    sys.path.append(str(ADDED))
    missing = [name for module, name in PACKAGES.items() if not importlib.util.find_spec(module)]
    if "platformdirs" in missing and importlib.util.find_spec("pip"):
        # Images for machine learning tend to lack only this one, and pip has a copy.
        ADDED.mkdir(parents=True, exist_ok=True)
        (ADDED / "platformdirs.py").write_text("from pip._vendor.platformdirs import *\n")
        missing.remove("platformdirs")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", ADDED, *missing]
    if missing and subprocess.run(install).returncode:
        sys.exit(f"These are missing, and could not be installed: {', '.join(missing)}.")


def main(arguments):
    device = "cpu" if "--on-cpu" in arguments else "cuda"
    if device == "cuda":
        check_for_a_gpu()
    add_missing_packages()
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH"), str(ADDED)])
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "TEST_DEVICE": device}
    # The other tests' conftest.py needs Jupyter and a browser.
    pytest = [
        "-m",
        "pytest",
        "-v",
        "-rs",
        "-p",
        "no:cacheprovider",
        f"--confcutdir={FOLDER}",
        FOLDER,
    ]
    others = [each for each in arguments if each != "--on-cpu"]
    return subprocess.run([sys.executable, *pytest, *others], env=variables).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
