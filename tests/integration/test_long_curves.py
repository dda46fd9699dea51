"""The recorder keeps long curves on disk."""

import pytest

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


def test_a_retry_replaces_points_that_have_gone_to_disk():
    code = """
import jupyter_mltrain as mlt
marker = mlt.checkpoint_dir() / "tried"
is_retry = marker.exists()
marker.touch()
for step in range(5_000, 26_000) if is_retry else range(25_000):
    mlt.log(loss=-step if is_retry else step, step=step)
assert is_retry
"""
    run = mlt.tfjob(code, retries=1).wait()

    assert (run.folder / "snapshot.cache").exists()
    assert mlt.get(run.name).history["loss"] == [*range(5_000), *range(-5_000, -26_000, -1)]
