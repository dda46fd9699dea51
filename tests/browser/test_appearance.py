"""The parts that all views share: their widths, their colours and what axe-core says of them."""

import pytest
from playwright.sync_api import expect
from support.appearance import THEMES, accessibility_problems, check_appearance, theme
from support.commands import mltrain
from support.lab import button
from support.timed_steps import TIMED_STEPS

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

CODE = f"""
backbone = "timm/efficientnet_v2_small.in21k_ft_in1k/with_a_much_longer_classification_head"
{TIMED_STEPS}
import jupyter_mltrain as mlt
for step in range(30):
    mlt.log(loss=1 / (step + 1), val_loss=1.2 / (step + 1), top_5_categorical_accuracy=step / 31)
    print(f"step {{step}}: wrote /data/checkpoints/{{backbone}}/{{step:06}}.safetensors")
"""


@pytest.fixture(scope="module")
def run(plain_python):
    name = "efficientnet-v2-small-fine-tuning"
    return mlt.tfjob(CODE, name, workers=2, out="exchange").wait()


def tab(scope, name):
    scope.get_by_role("tab", name=name).click()


def test_a_report_fills_a_wide_window_and_fits_a_narrow_one(window, jupyter, run, tmp_path):
    mltrain("report", run.name, "-o", tmp_path / "report.html")
    lab = window(jupyter)
    lab.page.goto((tmp_path / "report.html").as_uri())
    chief, other = (lab.card.locator(".mlt-tile", has_text=f"worker-{n}") for n in (0, 1))

    expect(chief).to_contain_text("chief · 1,280 rows/s")
    expect(chief).to_contain_text("input 10% compute 70% exchange 20%")
    expect(other).to_contain_text("input 10% compute 30% exchange 60%")
    expect(lab.card).to_contain_text("share the model's calls, because the loss <b>dice</b> is not")
    expect(lab.card.locator("code")).to_have_text("<b>dice</b>")
    parts = other.locator(".mlt-shares-bar > span")
    colours = parts.evaluate_all("all => all.map(part => getComputedStyle(part).backgroundColor)")
    widths = parts.evaluate_all("all => all.map(part => part.offsetWidth)")
    assert len(set(colours)) == 3
    assert [width / sum(widths) for width in widths] == pytest.approx([0.1, 0.3, 0.6], abs=0.01)

    assert lab.card.bounding_box()["width"] > 0.9 * lab.page.viewport_size["width"]
    expect(lab.card.locator(".js-plotly-plot").first).to_be_visible()
    check_appearance(lab.page.get_by_role("main"), "report")


def test_the_config_and_the_provenance(shared_lab, run):
    shared_lab.open().command("mltrain:open", name=run.name)
    for name, text in (("Config", "backbone"), ("Provenance", "cloudpickle")):
        tab(shared_lab.main, name)
        expect(shared_lab.main.get_by_role("tabpanel", name=name)).to_contain_text(text)
        check_appearance(shared_lab.main, name.lower())


def test_a_primary_button_can_be_read_under_the_pointer(shared_lab, run):
    shared_lab.open().command("mltrain:clone", name=run.name)
    start = button(shared_lab.main, "Start")
    for name in THEMES:
        with theme(shared_lab.page, name):
            start.hover()
            assert start.evaluate("button => button.matches('.mlt-primary:hover')")
            assert accessibility_problems(start) == []
