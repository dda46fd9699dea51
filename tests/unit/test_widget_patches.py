"""What the kernel makes of two views, the page's code turns back into the second."""

import json
import random
import subprocess
import sys
from pathlib import Path

from support.files import ROOT

from jupyter_mltrain.display import patches

APPLY = f"""
import {{ readFileSync }} from "node:fs";
import {{ patched }} from "{(ROOT / "labextension/src/widget/patches.ts").as_uri()}";
console.log(JSON.stringify(JSON.parse(readFileSync(0)).map(pair => patched(...pair))));
"""
KEYS = ["loss", "value", "kept", "constructor", "__proto__"]


def any_value(rng, depth=3):
    kind = rng.choice("sld") if depth else "s"
    if kind == "l":
        return [any_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == "d":
        return {key: any_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    return rng.choice([None, 2, 0.5, "text"])


def test_a_patch_gives_the_new_value_with_its_keys_in_order():
    rng = random.Random(0)
    pairs = [(any_value(rng), any_value(rng)) for _ in range(3000)]
    sent = json.dumps([(old, patches.between(old, new)) for old, new in pairs])

    node = [Path(sys.executable).with_name("node"), "--input-type=module", "--eval", APPLY]
    applied = subprocess.run(node, input=sent, text=True, capture_output=True, check=True).stdout

    assert json.dumps(json.loads(applied)) == json.dumps([new for _, new in pairs])
