"""GPUs that a framework does not see, and the GPU memory of a kernel. There is no real GPU."""

import os

import pytest
from support.files import write
from support.runs import failure_of

import jupyter_mltrain as mlt


def test_a_job_that_sees_no_gpu_fails_before_its_code_and_is_not_retried(tmp_path, monkeypatch):
    write("bin/nvidia-smi", "#!/bin/sh\necho 'GPU 0: Test (UUID: GPU-0)'\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    run = mlt.tfjob("print('started')", framework="tensorflow", gpus=1, retries=2)
    error = failure_of(run)

    assert error.code == "gpu-not-seen"
    assert "this build of TensorFlow is for the CPU only" in error.message
    assert "tensorflow[and-cuda]" in error.hint
    assert ("started" in run.logs(), run.replicas[0].restarts) == (False, 0)


@pytest.mark.parametrize(("chosen", "while_loading"), [(None, "true"), ("false", "false")])
def test_outputs_load_with_memory_growth_and_jobs_do_not_inherit_it(
    chosen, while_loading, monkeypatch
):
    name = "TF_FORCE_GPU_ALLOW_GROWTH"
    code = f"""
import os
class Setting:
    def __reduce__(self):
        return os.getenv, ({name!r},)
setting = Setting()
"""
    run = mlt.tfjob(code, framework="none", out="setting").wait()
    monkeypatch.delenv(name, raising=False)
    if chosen:
        monkeypatch.setenv(name, chosen)

    assert run.outputs["setting"] == while_loading
    assert os.environ.get(name) == chosen
