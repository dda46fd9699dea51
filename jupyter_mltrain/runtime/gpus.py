"""Fails a job whose framework sees none of the GPUs that it was given, and finds out why."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from ..errors import Error
from .job import Job

NO_GPU = "no-gpu"  # the value of `--allow`


def report_unseen(job: Job, framework: str, *, has_gpu_build: bool, build: str) -> None:
    """Raise, unless the job may go on without them. `build` names one that has CUDA."""
    how = "with `--pip` or another `--image`" if job.launch.host else "with pip"
    install = f"Install {build} {how}"
    if not has_gpu_build:
        cause = f"this build of {framework} is for the CPU only"
        hint = f"{install}."
    elif problem := driver_problem():
        cause = problem
        hint = "Check that `nvidia-smi` works there."
        if job.launch.host:
            hint += " Some clusters need a `runtimeClassName`, which `--pod-template` can give."
    else:
        cause = (
            f"the driver offers one, so {framework}'s CUDA libraries are missing, or are newer "
            "than the driver"
        )
        hint = f"{install}. The log may name the library."
    message = f"The job was given GPUs, but {framework} sees none: {cause}."
    if NO_GPU not in job.launch.config.allow:
        raise Error("gpu-not-seen", message, f"{hint} To train on the CPU, leave `--gpus` out.")
    job.finding("gpu-not-seen", message, hint)


def load_driver() -> Any:
    """Return NVIDIA's driver library, or raise `OSError`."""
    return ctypes.CDLL("libcuda.so.1")


def driver_problem() -> str:
    """Say why NVIDIA's driver offers this process no GPU, if it offers none."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES has been set to hide them"
    try:
        driver = load_driver()
    except OSError:
        return "NVIDIA's driver library, libcuda.so.1, cannot be loaded"
    status = driver.cuInit(0)
    if not status:
        return ""
    text = ctypes.c_char_p(b"unknown error")
    driver.cuGetErrorString(status, ctypes.byref(text))
    return f"NVIDIA's driver answers with error {status} ({(text.value or b'').decode()})"
