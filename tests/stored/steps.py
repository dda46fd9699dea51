"""The steps of the stored pipeline. A test declares them again, so they must not change."""

import jupyter_mltrain as mlt

PREPARE = """
sizes = [1, 2]
def square(value):
    return value * value
print("hello")
"""


def declare():
    return [
        mlt.step(PREPARE, "prepare"),
        mlt.step(
            "loss = square(width - 2)",
            "tune",
            minimize="loss",
            param={"width": "1..3"},
            algorithm="grid",
        ),
        mlt.step("area = square(size) * width", "measure", for_each="size=sizes"),
        mlt.step("total = sum(area)", "report", when="max(area) > 1", after="prepare"),
        mlt.step("published = True", "publish", when="total > 100"),
    ]
