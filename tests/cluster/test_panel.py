"""The cell and the panel in real JupyterLab, with runs on a real cluster."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import kube
from support.foreign import their_job
from support.lab import Jupyter, Lab, chromium
from support.waiting import gate, until

CELL = f"""
%%tfjob digits --on cluster --workers 2 --gpus 1 --secret late
import jupyter_mltrain as mlt
for step in range(1, 9): mlt.log(loss=1 / step)
{gate("/tmp/go")}answer = 42
"""


@pytest.mark.thorough
@kube.alone  # Chromium drops its requests when other tests' pods change the network
def test_a_cell_says_why_it_waits_and_the_panel_lists_the_namespace(namespace, tmp_path):
    def picture(name):
        if folder := os.environ.get("SCREENSHOTS"):
            lab.page.screenshot(path=Path(folder, f"cluster-{name}.png"))

    namespace.apply(their_job("colleague", "import time\nprint('epoch 1')\ntime.sleep(999)"))
    with Jupyter(tmp_path / "jupyter") as jupyter, chromium() as browser:
        name = jupyter.notebook("train.ipynb", "%load_ext jupyter_mltrain", CELL, "answer")
        lab = Lab(browser, jupyter).open(name)
        lab.run_all()
        lab.show_panel()
        expect(lab.card).to_contain_text("needs the Secret late, which does not exist")
        expect(lab.row("digits")).to_contain_text("late")
        expect(lab.row("colleague")).to_contain_text("Running · cluster, started elsewhere")
        picture("waiting")

        namespace.apply(kube.make("Secret", "late"))
        expect(lab.card.locator(".js-plotly-plot")).to_be_visible()
        expect(lab.card).not_to_contain_text("does not exist")
        expect(lab.card.locator(".mlt-tile").nth(1)).to_contain_text("Running")
        picture("running")
        namespace.open_gate("worker-0", "worker-1")
        expect(lab.page.locator(".jp-OutputArea-executeResult")).to_contain_text("42")

        lab.act("colleague", "Details")
        expect(lab.main).to_contain_text("epoch 1")
        lab.main.get_by_role("button", name="Stop").click()
        dialog = lab.page.get_by_role("dialog")
        expect(dialog).to_contain_text("stops for everyone")
        picture("colleague")
        dialog.get_by_role("button", name="Stop").click()
        expect(lab.row("colleague")).to_contain_text("Stopped")
        until(lambda: not namespace.get("pods"))
        assert lab.outside == []
