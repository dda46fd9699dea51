import os

import pytest

import jupyter_mltrain as mlt

NVIDIA_SMI_WITHOUT_A_GPU = """\
#!/bin/sh
[ "$1" = -L ] && echo "GPU 0: Stand-in (UUID: GPU-0)" && exit
echo "0, GPU-0, Stand-in, 90, 2048, 16384"
"""


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """A home of their own, on a machine that shows the tests one GPU."""
    if "TEST_DEVICE" not in os.environ:
        pytest.skip("`make test-gpu` runs these.")
    root = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MLTRAIN_")]:
            patch.delenv(name)
        patch.setenv("MLTRAIN_HOME", str(root / "home"))
        patch.setenv("XDG_CONFIG_HOME", str(root / "config"))
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        patch.setenv("CUDA_VISIBLE_DEVICES", first_gpu or "0")
        if os.environ["TEST_DEVICE"] == "cpu":
            (root / "nvidia-smi").write_text(NVIDIA_SMI_WITHOUT_A_GPU)
            (root / "nvidia-smi").chmod(0o755)
            patch.setenv("PATH", str(root), prepend=os.pathsep)
            patch.setenv("MLTRAIN_ALLOW", "no-gpu")
        yield
        for run in mlt.runs():
            run.stop()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
