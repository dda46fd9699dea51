"""How metrics line up, and what `mlt.log_image` keeps, through the Python API and saved outputs."""

import base64
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support.commands import mltrain

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

MIME_TYPE = "application/vnd.mltrain.run+json"
LOOP = """
import jupyter_mltrain as mlt
for epoch in range(3):
    {start}
    for batch in range(100):
        step = 100 * epoch + batch + 1
        {batch}
    {end}
"""
EACH_EPOCH = ([100, 200, 300], [1, 2, 3])
# The code at an epoch's start, batch and end; then the steps and epochs of its last metric.
STYLES = {
    "counted": ("", "mlt.log(loss=1)", "mlt.log(val_loss=2)", EACH_EPOCH),
    "by-epoch": ("", "mlt.log(loss=1, step=step)", "mlt.log(val_loss=2, step=epoch)", EACH_EPOCH),
    "announced": (
        "mlt.log(epoch=epoch)",
        "mlt.log(loss=1)",
        "mlt.log(val_loss=2)",
        EACH_EPOCH,
    ),
    "lightning": (
        "",
        "step % 25 or mlt.log(train_loss_step=1, epoch=epoch, step=step)",
        "mlt.log(val_loss=2, epoch=epoch, step=step)",
        EACH_EPOCH,
    ),
    "transformers": (
        "",
        "step % 70 or mlt.log(loss=1, epoch=step / 100, step=step)",
        "mlt.log(eval_loss=2, epoch=step / 100, step=step)",
        EACH_EPOCH,
    ),
    "own-steps": (
        "",
        "mlt.log({'Loss/train': 1}, step=step)",
        "mlt.log({'Loss/test': 2}, step=step - 10)",
        ([90, 190, 290], None),
    ),
    "afterwards": (
        "",
        "mlt.log(loss=1)",
        "epoch == 2 and [mlt.log(val_loss=2) for _ in range(3)]",
        ([1, 2, 3], None),
    ),
}


def saved_output(notebook, run):
    (output,) = notebook.run(f"mlt.get({run.name!r})").displays
    return output


@pytest.mark.parametrize("style", STYLES)
def test_validation_lines_up_with_training_in_every_form(style, notebook):
    start, batch, end, (steps, epochs) = STYLES[style]
    run = mlt.tfjob(LOOP.format(start=start, batch=batch, end=end), style).wait()
    output = saved_output(notebook, run)

    training, validation = output[MIME_TYPE]["curves"][:2]
    assert training["chart"] == validation["chart"]
    assert (validation["aligned_steps"] or validation["steps"]) == steps
    assert validation["epochs"] == epochs
    shown = {trace.name: list(trace.x) for trace in run.plot().data if trace.visible is True}
    assert list(shown) == [training["name"], validation["name"]]
    assert shown[validation["name"]] == steps

    image = re.search(r"svg\+xml;base64,([^\"]+)", output["text/html"])[1]
    lines = ElementTree.fromstring(base64.b64decode(image)).findall("{*}polyline")
    ends = [float(line.get("points").split()[-1].split(",")[0]) for line in lines]
    assert (abs(ends[0] - ends[1]) < 50) == (style != "afterwards")


def test_a_resumed_run_keeps_the_earlier_points_in_line():
    code = """
import jupyter_mltrain as mlt
for epoch in range(2):
    for batch in range(10): mlt.log(loss=1)
    mlt.log(val_loss=2)
marker = mlt.checkpoint_dir() / "half"
if not marker.exists():
    marker.touch()
    raise ValueError("halfway")
"""
    first = mlt.tfjob(code, "halves")
    with pytest.raises(mlt.RunFailed, match="halfway"):
        first.wait()
    loss, validation = first.resume().wait().plot().data
    assert (loss.x[-1], list(validation.x)) == (40, [10, 20, 30, 40])


def test_whole_digits_stay_and_a_saved_view_is_small_whatever_is_logged(notebook):
    code = """
import jupyter_mltrain as mlt
for step in range(300):
    mlt.log(loss=1798761234.25 + step % 7, val_loss=123456.78)
    if step % 3: continue
    mlt.log({f"val_{'long_' * 30}{n}": -step / 7e9 for n in range(300)})
    for name in range(30): mlt.log_image([[0, 1]], name=f"{'long_' * 30}{name}") if step < 30 else 0
"""
    run = mlt.tfjob(code, "much").wait()
    output = saved_output(notebook, run)
    document = {"cells": [{"outputs": [{"data": output}]}]}
    assert len(json.dumps(document, indent=1)) < 100_000
    assert min(output[MIME_TYPE]["curves"][0]["values"]) == 1798761234
    for text in (output["text/plain"], output["text/html"], mltrain("list").stdout):
        assert "1798761239" in text
        assert "123457" in text


def test_a_table_keeps_the_ids_and_dates_of_pandas_and_numpy():
    code = """
import numpy as np, pandas as pd, jupyter_mltrain as mlt
ids = pd.Series([9007199254740993, None], dtype="Int64")
days = np.array(["2026-01-02", "2026-01-03"], "datetime64[D]")
mlt.log_table({"id": ids, "day": days, "stamp": days.astype("datetime64[ns]")}, name="columns")
mlt.log_table(pd.DataFrame({"id": ids, "share": [0.5, 1.5]}), name="frame")
"""
    artifacts = mlt.tfjob(code, "tables").wait().artifacts
    columns, frame = (json.loads(Path(each.path).read_text())["rows"][0] for each in artifacts)
    assert columns == [9007199254740993, "2026-01-02", "2026-01-02T00:00:00.000000000"]
    assert frame == [9007199254740993, 0.5]


IMAGES = """
import numpy as np, matplotlib.figure, jupyter_mltrain as mlt
from PIL import Image
ramp = np.array([[0, 0.5, 1]] * 2)
red = np.zeros((5, 6, 3), "uint8"); red[..., 0] = 255
axes = matplotlib.figure.Figure(figsize=(2, 1)).subplots()
images = {
    "unit": ramp, "bytes": (ramp * 200).astype(int), "signed": ramp * 4 - 2, "mask": ramp > 0,
    "nan": np.where(ramp == 0.5, np.nan, ramp), "last": red, "first": red.transpose(2, 0, 1) / 255,
    "pil": Image.fromarray(red).convert("CMYK"), "batch": np.stack([red] * 6), "list": [red, ramp],
    "figure": axes,
}
for name, image in images.items():
    mlt.log_image(image, name=name)
for step in (20, 10.0, np.int64(20), None):
    mlt.log_image(ramp * (mlt.replica().index == 0), name="a.b/c", step=step)
"""


def test_arrays_pil_images_and_figures_are_kept_by_step():
    run = mlt.tfjob(IMAGES, "images", workers=2).wait()
    artifacts = {artifact.name: artifact for artifact in run.artifacts}
    pixels = {name: np.asarray(Image.open(each.path)) for name, each in artifacts.items()}

    rows = {name: pixels[name][0].tolist() for name in ("unit", "bytes", "signed", "mask", "nan")}
    assert rows == {
        "unit": [0, 128, 255],
        "bytes": [0, 100, 200],
        "signed": [0, 128, 255],
        "mask": [0, 255, 255],
        "nan": [0, 0, 255],
    }
    for name in ("last", "first", "pil"):
        assert pixels[name].tolist() == [[[255, 0, 0]] * 6] * 5
    assert (pixels["batch"].shape, pixels["list"].shape) == ((12, 22, 3), (5, 14, 3))
    assert pixels["figure"].shape[1] > 150

    series = artifacts["a.b/c"]
    assert (series.kind, series.steps, series.replica) == ("images", [10, 20, 21], "worker-0")
    assert series.path == series.path_at(21)
    earlier = Image.open(io.BytesIO(Path(series.path_at(10)).read_bytes()))
    assert earlier.getpixel((2, 0)) == 255


@pytest.mark.parametrize(
    ("image", "step", "words"),
    [
        (np.zeros(784), None, r"shape \(784,\)"),
        (np.zeros((8, 5, 5, 2)), None, r"shape \(8, 5, 5, 2\)"),
        ("cat.png", None, "not a str"),
        ([[0, 1], [0]], None, "no block of numbers"),
        (np.zeros((2, 2)), 1.5, "whole number"),
    ],
)
def test_outside_a_job_an_image_is_only_checked(image, step, words):
    mlt.log_image(np.zeros((2, 2)), step=3)
    with pytest.raises(mlt.Error, match=words) as raised:
        mlt.log_image(image, step=step)
    assert raised.value.code == "bad-artifact"
    assert list(Path().iterdir()) == []
