"""The viewers of artifacts, in real JupyterLab and in a report."""

import csv
import io

import pytest
from playwright.sync_api import expect
from support.appearance import check_appearance, narrow
from support.commands import mltrain
from support.lab import button, picture
from support.waiting import until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

LOGGING = """
import numpy as np, jupyter_mltrain as mlt
classes = "T-shirt/top Trouser Pullover Dress Coat Sandal Shirt Sneaker".split()
classes += ["Ankle_boot_with_laces_and_a_low_heel", "Ankle_boot_with_laces_and_a_high_heel"]
mlt.log_confusion_matrix(np.eye(10, dtype=int) * 950 + np.arange(10) * 4, classes)
rows = [[123456.78, 1798761234.5, 9007199254740993, '=1+1, "é"']]
rows += [[-0.123456789, 0.0, number, "plain"] for number in range(5100)]
mlt.log_table(rows, ["amount", "time", "id", "note"])
mlt.log_html('''<a href="#end">To the end</a> <a href="http://elsewhere.invalid/">Away</a>
<p style="height: 3000px"></p><p id="end">The end</p>''', name="long page")
mlt.log_html('<div></div><script src="http://elsewhere.invalid/plot.js"></script>', name="chart")
mlt.log_roc([0, 0.5, 1], [float("nan")] * 3)
for step in (10, 20, 30):  # the width tells the step
    mlt.log_image(np.random.default_rng(0).random((20, step, 3)), name="samples", step=step)
"""


@pytest.fixture(scope="module")
def run(plain_python, tmp_path_factory):
    return mlt.tfjob(LOGGING, "logged", workdir=tmp_path_factory.mktemp("logged")).wait()


@pytest.fixture
def page(shared_lab, run):
    shared_lab.open().command("mltrain:open", name=run.name)
    return shared_lab.main


def show(scope, name):
    """Open an artifact, and return its viewer."""
    scope.get_by_role("tab", name="Artifacts").click()
    button(scope.get_by_role("group", name="Artifacts"), name).click()
    return scope.locator(".mlt-artifact")


def download(viewer):
    with viewer.page.expect_download() as started:
        button(viewer, "Download").click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def check_table(scope):
    viewer = show(scope, "table")
    cells = ["123456.78", "1798761234.5", "9007199254740993", '=1+1, "é"']
    expect(viewer.locator("tbody tr").first.locator("td")).to_have_text(cells)
    filename, content = download(viewer)
    rows = list(csv.reader(io.StringIO(content.decode())))
    assert (filename, len(rows)) == ("table.csv", 5102)
    assert rows[1:3] == [[*cells[:3], f"'{cells[3]}"], ["-0.123456789", "0.0", "0", "plain"]]
    return viewer


def check_images(scope):
    viewer = show(scope, "samples")

    def shows(step):
        image = viewer.get_by_alt_text(f"samples at step {step}")
        until(lambda: image.evaluate("image => image.naturalWidth") == step)

    shows(30)
    viewer.get_by_role("slider").press("Home")
    shows(10)
    button(viewer, "Next step").click()
    shows(20)
    filename, content = download(viewer)
    assert (filename, int.from_bytes(content[16:20])) == ("samples-20.png", 20)


def test_a_table_keeps_whole_digits_downloads_as_csv_and_fills_the_page(page, shared_lab):
    viewer = check_table(page)
    picture(shared_lab, "table")
    button(viewer, "Fill the page").click()
    frame = page.locator(".mlt-artifacts-frame")
    until(lambda: frame.bounding_box() == {"x": 0, "y": 0, **page.page.viewport_size})
    assert viewer.locator(".mlt-scroll").bounding_box()["height"] > 800
    picture(shared_lab, "full-table")
    page.page.keyboard.press("Escape")
    expect(button(viewer, "Fill the page")).to_be_focused()
    assert frame.bounding_box()["y"] > 0


def test_images_have_a_slider_over_their_steps(page):
    check_images(page)
    check_appearance(page, "images")


def test_a_matrix_of_ten_classes_is_whole_in_a_narrow_window(page):
    viewer = show(page, "confusion-matrix")
    expect(viewer.locator("tbody td").last).to_have_text("986")
    check_appearance(page, "matrix")
    with narrow(page):
        frame = viewer.locator(".mlt-matrix-frame")
        assert frame.evaluate("frame => frame.scrollWidth <= frame.clientWidth")
        expect(viewer.locator("thead th").last).to_contain_text("high")
    assert download(viewer)[1].decode().splitlines()[2].startswith("Trouser,0,954,8,")


def test_a_link_in_html_scrolls_and_what_is_blocked_or_nan_is_explained(page, shared_lab):
    viewer = show(page, "long page")
    frame = viewer.frame_locator("iframe")
    frame.get_by_text("Away").click()
    expect(viewer.get_by_role("link")).to_have_attribute("href", "http://elsewhere.invalid/")
    frame.get_by_text("To the end").click()
    until(lambda: frame.locator("#end").evaluate("() => scrollY") > 2000)

    viewer = show(page, "chart")
    expect(viewer).to_contain_text("A script was blocked")
    expect(viewer).to_contain_text("elsewhere.invalid")
    picture(shared_lab, "blocked")
    expect(show(page, "roc")).to_contain_text("the true positive rates are NaN")


def test_a_report_has_the_images_and_the_whole_table(window, jupyter, run, tmp_path):
    mltrain("report", run.name, "-o", tmp_path / "report.html")
    lab = window(jupyter)
    lab.page.goto((tmp_path / "report.html").as_uri())
    check_images(lab.card)
    check_table(lab.card)
    frame = show(lab.card, "long page").frame_locator("iframe")
    frame.get_by_text("To the end").click()
    until(lambda: frame.locator("#end").evaluate("() => scrollY") > 2000)
