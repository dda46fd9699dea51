"""The charts of a job's metrics, in real JupyterLab."""

import json
import re
import statistics

import pytest
from playwright.sync_api import expect
from support.appearance import check_appearance
from support.commands import mltrain
from support.lab import button, picture, plotted
from support.waiting import until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

# Five epochs of 800 batches. Every tenth loss is a spike, so the last epoch's mean is 0.3.
TRAINING = """
import jupyter_mltrain as mlt
for epoch in range(1, 6):
    for batch in range(800):
        mlt.log(loss=1 / epoch + (batch % 10 == 3), reward=-1 - batch % 7)
        if batch % 8 == 7:
            mlt.log({"train/accuracy": 1 - 0.5 / epoch, "diverged": float("nan")})
            mlt.log({f"grad_norm/encoder.layers.{n}.self_attn.q_proj": batch for n in range(60)})
    mlt.log({"val_loss": 1.5 / epoch, "eval/accuracy": 1 - 0.6 / epoch})
mlt.log(tokens_seen=1798761234, test_f1=0.91234)
"""


@pytest.fixture(scope="module")
def run(plain_python, tmp_path_factory):
    return mlt.tfjob(TRAINING, "training", workdir=tmp_path_factory.mktemp("training")).wait()


@pytest.fixture
def page(shared_lab, run):
    shared_lab.open().command("mltrain:open", name=run.name)
    expect(chart(shared_lab.main, "loss").locator(".js-line")).to_have_count(2)
    return shared_lab.main


def chart(scope, name):
    return scope.get_by_role("group", name=f"Chart of {name}", exact=True)


def ends(scope):
    return plotted(scope, "data.map(trace => [trace.x[0], trace.x.at(-1)])")


def point_at(scope, share):
    area = scope.locator(".nsewdrag").bounding_box()
    scope.page.mouse.move(area["x"] + share * area["width"], area["y"] + area["height"] / 2)


def test_twins_share_a_chart_and_line_up_on_every_axis(page, shared_lab):
    loss, accuracy = chart(page, "loss"), chart(page, "accuracy")
    assert plotted(loss, "data.map(trace => trace.name)") == ["loss", "val_loss"]
    assert plotted(loss, "data[1].x") == [800, 1600, 2400, 3200, 4000]
    expect(accuracy.locator(".js-line")).to_have_count(2)
    assert ends(accuracy) == [[8, 4000], [800, 4000]]
    expect(page.locator("dd")).to_have_text(["1798761234", "0.9123"])
    check_appearance(page, "curves")

    button(page, "Epoch").click()
    until(lambda: ends(loss) == [[1 / 800, 5], [1, 5]])
    expect(loss).to_contain_text("epoch, as counted by val_loss")
    button(page, "Time").click()
    expect(loss).to_contain_text("seconds")
    (first, last), (_, last_validation) = ends(loss)
    assert 0 <= first < last <= last_validation

    button(page, "Step").click()
    expect(loss.locator(".g-xtitle")).to_have_text("step")
    loss.get_by_role("group", name="arrow keys").press("End")
    expect(accuracy.locator(".mlt-cursor-label")).to_contain_text("step 4000 · epoch 5")
    point_at(loss, 0.39)
    expect(accuracy.locator(".mlt-cursor-label")).to_contain_text(re.compile(r"step 1[4-8]\d\d "))
    expect(button(loss, "val_loss")).to_have_text("val_loss0.75")
    expect(button(accuracy, "eval/accuracy")).to_have_text("eval/accuracy0.7")
    picture(shared_lab, "cursor")


def test_smoothing_gives_the_mean_and_a_zoom_holds_for_all_charts(page, shared_lab):
    loss = chart(page, "loss")
    page.get_by_label("Smoothing").fill("0.9")
    expect(loss.locator(".js-line")).to_have_count(4)
    points = plotted(loss, "data[2].x.map((x, index) => [x, plot.data[2].y[index]])")
    assert len(points) < 2000  # thinned to its extremes, which would average 0.7
    assert statistics.mean(y for x, y in points if x > 3600) == pytest.approx(0.3, abs=0.04)
    assert plotted(loss, "data[3].y") == pytest.approx([1.5, 0.75, 0.5, 0.375, 0.3])

    button(loss, "Fill the page").click()
    until(lambda: plotted(loss, "layout.width") > 1300)
    picture(shared_lab, "full-chart")
    page.page.keyboard.press("Escape")
    until(lambda: plotted(loss, "layout.width") < 700)

    point_at(loss, 0.5)
    page.page.mouse.down()
    point_at(loss, 0.55)
    point_at(loss, 0.6)
    page.page.mouse.up()
    until(lambda: not plotted(chart(page, "reward"), "layout.xaxis.autorange"))
    zoom = plotted(loss, "layout.xaxis.range")
    assert plotted(chart(page, "reward"), "layout.xaxis.range") == zoom
    until(lambda: plotted(loss, "data[0].x.length") > zoom[1] - zoom[0])  # every step has come
    picture(shared_lab, "smoothed")
    button(page, "Reset zoom").click()
    until(lambda: ends(loss)[0] == [1, 4000] and plotted(loss, "layout.xaxis.autorange"))


def test_many_metrics_are_paged_and_filtered_and_an_empty_chart_says_why(page, shared_lab):
    expect(chart(page, "diverged")).to_contain_text("every value is NaN or infinite")
    page.get_by_label("Log scale").check()
    expect(chart(page, "reward")).to_contain_text("no value is above 0")
    expect(chart(page, "loss").locator(".mlt-plot-empty")).to_have_count(0)
    picture(shared_lab, "log-scale")

    expect(page.locator(".mlt-chart-pager")).to_contain_text("9 of 64")
    button(page, "Next charts").click()
    expect(page.locator(".mlt-chart-pager")).to_contain_text("18 of 64")
    page.get_by_label("Filter metrics").fill("GRAD layers.59")
    expect(page.locator(".mlt-chart")).to_have_count(1)
    until(lambda: plotted(page) == [500])  # the view itself has far fewer of each
    page.get_by_label("Filter metrics").fill("los s1")
    expect(page).to_contain_text("No metric has “los s1” in its name.")


def test_saved_views_of_this_release_and_the_first_are_drawn(shared_lab, jupyter, run):
    mime_type = "application/vnd.mltrain.run+json"
    _, output = jupyter.call("GET", f"runs/{run.name}/output")
    view = output[mime_type] | {"name": "gone-abcd"}
    old = {"steps": [1, 2], "values": [0.5, 0.25], "count": 2, "last": "0.25"}
    first_release = view | {"curves": [old | {"name": "loss"}, old | {"name": "val_loss"}]}
    del first_release["metrics_left_out"]
    path = jupyter.root / jupyter.notebook("saved.ipynb", "1")
    document = json.loads(path.read_text())
    document["cells"][0]["outputs"] = [
        {"output_type": "display_data", "metadata": {}, "data": {mime_type: each}}
        for each in (first_release, view)
    ]
    path.write_text(json.dumps(document))

    shared_lab.open().command("docmanager:open", path="saved.ipynb", kernel={"shouldStart": False})
    old_card, new_card = shared_lab.card.first, shared_lab.card.last
    expect(new_card).to_contain_text("has not saved 48 more metrics")
    until(lambda: ends(chart(new_card, "loss")) == [[1, 4000], [800, 4000]])
    assert ends(old_card) == [[1, 2], [1, 2]]
    expect(button(old_card, "Time")).to_be_disabled()


def test_a_plot_says_that_its_script_is_blocked(window, jupyter, run, tmp_path):
    report = tmp_path / "report.html"
    mltrain("report", run.name, "-o", report)
    lab = window(jupyter)
    # A stricter policy comes into force once the view's own script has loaded.
    stricter = """document.head.append(Object.assign(document.createElement("meta"),
        { httpEquiv: "Content-Security-Policy", content: "script-src 'none'" }));"""
    page = report.read_text().replace(
        "(await import(url)).show(", f"const view = await import(url); {stricter} view.show("
    )
    report.write_text(page)
    lab.page.goto(report.as_uri())
    expect(chart(lab.card, "loss")).to_contain_text("the browser has blocked the script")
    expect(button(chart(lab.card, "loss"), "val_loss")).to_have_text("val_loss0.3")
