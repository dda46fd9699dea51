"""A series of images comes from a pod: small ones at once, and large ones when the run ends."""

from pathlib import Path

from support.waiting import until

import jupyter_mltrain as mlt

CODE = """
import time, numpy as np, jupyter_mltrain as mlt
noise = np.random.default_rng(0).random
for step, side in ((1, 8), (2, 700), (3, 9)):
    mlt.log_image(noise((side, side, 3)), name="samples", step=step)
time.sleep(1000)
"""


def test_images_come_while_the_job_runs_and_large_ones_at_its_end(tensorflow_image, namespace):
    run = mlt.tfjob(CODE, "images", framework="none")
    until(lambda: run.artifacts and run.artifacts[0].steps == [1, 2, 3])
    files = [Path(run.artifacts[0].path_at(step)) for step in (1, 2, 3)]
    assert [file.exists() for file in files] == [True, False, True]

    run.stop()
    assert [int.from_bytes(file.read_bytes()[16:20]) for file in files] == [8, 700, 9]
