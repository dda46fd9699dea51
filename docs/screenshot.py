"""Makes the README's picture from the demo notebook in real JupyterLab: `make screenshot`."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import expect
from support.commands import mltrain
from support.files import ROOT
from support.lab import Jupyter, Lab, chromium


def main(folder: Path) -> None:
    with Jupyter(folder) as jupyter, chromium() as browser:
        shutil.copy(ROOT / "examples/digits.ipynb", jupyter.root)
        lab = Lab(browser, jupyter, viewport={"width": 1240, "height": 760}).open("digits.ipynb")
        lab.show_panel()
        lab.run_all()
        expect(lab.page.get_by_text(re.compile(r"returned model: \d"))).to_be_visible()
        for rate in (0.0003, 0.03):
            mltrain("clone", "digits", "--set", f"lr={rate}")
        expect(lab.page.locator(".Toastify__toast")).to_have_count(0)
        lab.run_all()
        expect(lab.card).to_contain_text(re.compile(r"Epoch [2-5]/15"))
        lab.card.evaluate("card => card.closest('.jp-Cell').scrollIntoView({block: 'center'})")
        lab.card.get_by_text(re.compile(r"Epoch 1[0-3]/15")).wait_for()
        lab.page.screenshot(path=ROOT / "docs/screenshot.png")
        mltrain("wait", "digits")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["MLTRAIN_HOME"] = str(Path(temporary, "home"))
        main(Path(temporary))
