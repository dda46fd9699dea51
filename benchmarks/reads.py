"""What watching a job's reads costs, beside `--no-watch`. `make bench`."""

from __future__ import annotations

import functools
from pathlib import Path

import numpy as np
from measuring import Ways, alternate, empty_home
from PIL import Image

import jupyter_mltrain as mlt

ROUNDS, IMAGES = 5, 2000
TIMED = "import time\n{}\nstart = time.perf_counter()\n{}\nseconds = time.perf_counter() - start"
PATHS = "import glob; paths = glob.glob('images/*')"
WORK = {
    f"opening {IMAGES:,} files": (PATHS, "for path in paths: open(path, 'rb').close()"),
    f"decoding {IMAGES:,} images": (
        f"{PATHS}; from PIL import Image",
        "for path in paths: Image.open(path).load()",
    ),
}


def seconds_in_job(code: str, no_watch: bool) -> float:
    run = mlt.tfjob(code, framework="none", no_watch=no_watch, out="seconds")
    return float(run.wait().outputs["seconds"])


if __name__ == "__main__":
    with empty_home():
        Path("images").mkdir()
        pixels = np.random.default_rng(0).integers(0, 64, (224, 224, 3), "uint8")
        for number in range(IMAGES):
            Image.fromarray(pixels).save(f"images/{number}.jpg")
        for title, parts in WORK.items():
            in_job = functools.partial(seconds_in_job, TIMED.format(*parts))
            ways: Ways = {
                f"{title}: watched": functools.partial(in_job, no_watch=False),
                f"{title}: not watched": functools.partial(in_job, no_watch=True),
            }
            alternate(ways, ROUNDS, "ms")
