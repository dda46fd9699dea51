"""The tiles say where the time goes."""

import pytest
from playwright.sync_api import expect
from support.lab import picture
from support.timed_steps import TIMED_STEPS

pytestmark = pytest.mark.usefixtures("plain_python")


@pytest.mark.thorough
def test_tiles_show_the_speed_and_the_shares_in_both_themes(lab, jupyter):
    cell = f"%%tfjob --workers 2 --out exchange{TIMED_STEPS}"
    lab.open(jupyter.notebook("speed.ipynb", "%load_ext jupyter_mltrain", cell)).run_all()
    chief, other = (lab.card.locator(".mlt-tile", has_text=f"worker-{n}") for n in (0, 1))

    expect(chief).to_contain_text("chief · 1,280 rows/s")
    expect(chief).to_contain_text("input 10% compute 70% exchange 20%")
    expect(other).to_contain_text("input 10% compute 30% exchange 60%")
    expect(lab.card).to_contain_text("share the model's calls, because the loss <b>dice</b> is not")
    picture(lab, "speed-light")

    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    lab.wait_until_ready()
    parts = other.locator(".mlt-shares-bar > span")
    colours = parts.evaluate_all("all => all.map(part => getComputedStyle(part).backgroundColor)")
    widths = parts.evaluate_all("all => all.map(part => part.offsetWidth)")
    assert len(set(colours)) == 3
    assert [width / sum(widths) for width in widths] == pytest.approx([0.1, 0.3, 0.6], abs=0.01)
