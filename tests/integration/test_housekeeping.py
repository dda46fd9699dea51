"""What runs hold on disk, `mltrain clean`, and the files that `-o` must not destroy."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest
from support.commands import mltrain
from support.runs import codes
from support.soak import small_disk

import jupyter_mltrain as mlt
from jupyter_mltrain.cli.commands import mltrain as commands

pytestmark = pytest.mark.usefixtures("plain_python")

MEGABYTE = 125_000  # of floats


def megabytes(folder):
    files = {path.stat().st_ino: path.stat().st_size for path in folder.rglob("*")}
    return round(sum(files.values()) / 1e6)


def test_sizes_are_shown_and_clean_frees_what_it_says(own_home):
    x = np.zeros(4 * MEGABYTE)  # noqa: F841 (both runs share it)
    kept = mlt.tfjob("y = x + 1", "kept", tag="keep").wait()
    old = mlt.tfjob("y = np.tile(x, 2)", "old").wait()

    listed = json.loads(mltrain("list", "--json", "--sort", "size").stdout)
    assert [round(run["size"] / 1e6) for run in listed] == [8, 12]
    held = mltrain("clean").stdout
    assert "Runs hold 16" in held
    assert "would delete 1 run and free 8" in held
    planned = mltrain("clean", "--all", "--dry-run").stdout
    assert planned.startswith(f"Would delete {old.name}.\nIt would delete 1 run and free 8")
    assert megabytes(own_home) == 16

    done = mltrain("clean", "--all").stdout
    assert done.startswith("Runs deleted: 1. Space freed: 8")
    assert "Tagged runs spared: 1." in done
    assert (mlt.runs(), megabytes(own_home)) == ([kept], 8)
    assert kept.outputs["y"].sum() == 4 * MEGABYTE


def test_a_finding_comes_before_the_disk_is_short(own_home):
    with small_disk(own_home) as is_small:  # of 134 MB
        if not is_small:
            pytest.skip("Mounting a small disk takes root.")
        assert codes(mlt.tfjob("y = 1").wait()) == []
        large_outputs = mlt.tfjob(f"y = np.ones({30 * MEGABYTE})").wait()
        x = np.zeros(20 * MEGABYTE)  # noqa: F841
        large_inputs = mlt.tfjob("y = x.sum()")

        assert codes(large_inputs) == ["disk-short"]  # from its start
        assert codes(large_inputs.wait()) == codes(large_outputs) == ["disk-short"]
        assert "this run holds 30" in large_outputs.findings[0].message
        mltrain("clean")


def test_clean_breaks_no_submit(own_home):
    is_over = threading.Event()

    def clean_all_the_time():
        while not is_over.is_set():
            if any(own_home.glob("warm/*.sock")):
                commands.main(["clean"], standalone_mode=False)

    cleaner = threading.Thread(target=clean_all_the_time)
    cleaner.start()
    try:
        runs = [mlt.tfjob(f"y = {number}").wait() for number in range(2)]
    finally:
        is_over.set()
        cleaner.join()
    assert [run.outputs["y"] for run in runs] == [0, 1]


def test_a_file_of_another_kind_is_not_overwritten():
    run = mlt.tfjob("y = 1").wait()
    notebook = Path("analysis.ipynb")
    notebook.write_text('{"cells": []}')

    for command in ("report", "export"):
        assert "[file-exists]" in mltrain(command, run.name, "-o", notebook, status=2).stderr
    assert notebook.read_text() == '{"cells": []}'
    Path("report.html").write_text("An earlier one")
    mltrain("report", run.name, "-o", "report.html")
    assert run.name in Path("report.html").read_text()
