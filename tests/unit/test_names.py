"""Long names keep what differs, alike in Python and in a page."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.files import ROOT

from jupyter_mltrain.views import names

# The length, the names, and their short forms.
CASES = [
    (14, ["efficientnet_v2_small", "efficientnet_v2_large"], ["efficien…small", "efficien…large"]),
    (14, ["resnet50", "a_name_that_is_like_no_other"], ["resnet50", "a_name_that_i…"]),
    (14, ["EfficientNetSmall", "EfficientNetLarge"], ["Efficien…Small", "Efficien…Large"]),
    (
        16,
        ["sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L12-v2"],
        ["sentence-t…L6-v2", "sentence-…L12-v2"],
    ),
    (
        16,
        ["train_on_all_the_data", "train_on_all_the_data_again"],
        ["train_on_al…data", "train…data_again"],
    ),
    (
        14,
        ["encoder.layers.1.self_attn", "encoder.layers.10.self_attn"],
        ["encod…1.self…", "encod…10.sel…"],
    ),
]
# Any two differ in one place only.
GRID = [
    f"{task}_with_a_{size}_network_on_all_the_data_of_{year}"
    for task in ("train", "trial")
    for size in ("small", "smart")
    for year in (2024, 2025)
]
IN_NODE = """
import { Names } from "./src/names";
const short = ([length, all]) => all.map((name) => new Names(all).short(name, length));
console.log(JSON.stringify(INPUT.map(short)));
"""


def test_what_differs_is_kept():
    for length, whole, short in CASES:
        assert list(names.shortened(whole, length).values()) == short
    short = set(names.shortened(GRID, 24).values())
    assert len(short) == len(GRID)
    assert max(map(len, short)) <= 24


def test_a_page_shortens_them_alike():
    given = [(length, whole) for length, whole, _ in CASES] + [(24, GRID), (8, GRID)]
    # Node is installed beside this Python.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"cwd": ROOT / "labextension", "env": environment, "encoding": "utf-8"}
    source = IN_NODE.replace("INPUT", json.dumps(given))
    esbuild = ROOT / "labextension/node_modules/.bin/esbuild"
    bundle = subprocess.check_output([esbuild, "--bundle"], input=source, **options)

    in_page = json.loads(subprocess.check_output(["node"], input=bundle, **options))

    assert in_page == [list(names.shortened(whole, length).values()) for length, whole in given]
