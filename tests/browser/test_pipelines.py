"""Run Details in real JupyterLab, in a widget and in a report, and the layout of graphs."""

import base64
import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from support.appearance import check_appearance, narrow
from support.commands import mltrain
from support.files import example_cells, write
from support.lab import button, picture
from support.waiting import gate, until

import jupyter_mltrain as mlt
from jupyter_mltrain.records.steps import Node, PipelineSnapshot
from jupyter_mltrain.views import layout, pipeline_view

pytestmark = pytest.mark.usefixtures("plain_python")

LOAD = "%load_ext jupyter_mltrain"
SIZES = ("tiny", "small", "medium", "large", "huge", "giant")
TRAIN = "train_efficientnet_v2_on_imagenet_"
SET_OUTPUT = """data => jupyterapp.shell.currentWidget.content.model.cells.get(1).outputs
    .fromJSON([{ output_type: "display_data", metadata: {}, data }])"""


def node(scope, title):
    return scope.locator(f'[data-node="{title}"]')


def tab(scope, name):
    scope.get_by_role("tab", name=name).first.click()
    return scope.get_by_role("tabpanel", name=name).first


def places(scope):
    """Within the graph's frame."""
    frame = scope.locator(".mlt-graph").bounding_box()
    boxes = [each.bounding_box() for each in scope.locator(".mlt-node").all()]
    return [
        (round(b["x"] - frame["x"]), round(b["y"] - frame["y"]), round(b["width"])) for b in boxes
    ]


@pytest.fixture(scope="module")
def mixed():
    steps = [
        mlt.step("size = 2; print('<b>made</b>')", "make"),
        mlt.step("print('item', n); y = 1 / n", "each", for_each="n=range(size)[::-1]"),
        mlt.step("total = sum(y)", "sum"),
    ]
    run = mlt.pipeline(steps, "mixed")
    until(lambda: run.status.is_final)
    return run


@pytest.fixture(scope="module")
def wide():
    """Six steps side by side, of which two fail; a loop with an item that fails; two conditions."""
    train = "score_{0} = rows / 10\nassert {0!r} not in ('huge', 'giant'), 'It is too big.'"
    steps = [
        mlt.step("rows = 3", "load"),
        *(mlt.step(train.format(size), TRAIN + size) for size in SIZES),
        mlt.step("share = score_small / fold", "validate", for_each="fold=range(3)"),
        mlt.step("print(score_large)", "publish", when="score_large > 0.9"),
        mlt.step("print(score_medium)", "report", when="score_medium > 0.1"),
    ]
    run = mlt.pipeline(steps, "wide")
    until(lambda: run.status.is_final)
    return run


def is_inside(inner, outer):
    a, b = inner.bounding_box(), outer.bounding_box()
    sides = (("x", "width"), ("y", "height"))
    return all(b[at] <= a[at] and a[at] + a[size] <= b[at] + b[size] for at, size in sides)


def test_a_wide_graph_with_loops_conditions_and_several_failures(
    shared_lab, jupyter, wide, monkeypatch
):
    lab = shared_lab.open(jupyter.notebook("wide.ipynb", LOAD, f"%mltrain attach {wide.name}"))
    lab.run_all()
    card, graph = lab.card, lab.card.locator(".mlt-graph")
    panel = card.locator(".mlt-panel")

    expect(node(card, "validate")).to_contain_text("1 of 3 failed")
    expect(node(card, "validate")).to_have_attribute("data-shape", "loop")
    expect(node(card, "publish")).to_contain_text("Skipped · if score_large > 0.9")
    expect(card.locator('[data-shape="condition"]')).to_have_count(2)
    for size in SIZES:
        ending = node(card, TRAIN + size).get_by_text(size, exact=True)
        assert ending.evaluate("text => text.scrollWidth <= text.clientWidth")
        assert is_inside(ending, node(card, TRAIN + size))
    notes = card.locator(".mlt-note")
    for place in range(3):
        expect(notes.nth(place)).to_have_text(re.compile("^Error: The step .*Traceback", re.DOTALL))
    picture(lab, "pipeline-wide")

    leftmost = min(card.locator(".mlt-node").all(), key=lambda each: each.bounding_box()["x"])
    leftmost.click()
    expect(panel).to_be_visible()
    until(lambda: is_inside(leftmost, graph))
    assert leftmost.bounding_box()["width"] >= 0.89 * layout.WIDTH
    lab.page.keyboard.press("Escape")
    expect(panel).to_have_count(0)
    expect(leftmost).to_be_focused()
    lab.page.keyboard.press("Enter")
    with narrow(card):
        until(lambda: is_inside(leftmost, graph))
    check_appearance(card, "pipeline-panel")

    button(card, "Fill the page").click()
    until(lambda: graph.bounding_box()["height"] == lab.page.viewport_size["height"])
    node(card, "validate").click()
    expect(panel).to_contain_text("ZeroDivisionError")
    picture(lab, "pipeline-full-page")
    panel.get_by_role("tab", name="Logs").press("Escape")
    expect(panel).to_have_count(0)
    expect(button(card, "Leave the full page")).to_be_visible()
    lab.page.keyboard.press("Escape")
    expect(button(card, "Fill the page")).to_be_visible()

    monkeypatch.setattr(pipeline_view, "_SAVED_DETAILS", 0)
    monkeypatch.setattr(pipeline_view, "_SAVED_ARROWS", 2)
    mime_type = "application/vnd.mltrain.run+json"
    view = wide._live.mime_bundle()[mime_type] | {"name": "gone-abcd"}
    lacking = jupyter.call("GET", f"runs/{wide.name}")[1]["pipeline"]["arrows"][2:]
    lab.page.evaluate(SET_OUTPUT, {mime_type: view})
    expect(lab.card).to_contain_text(f"has not saved {len(lacking)} more arrows")


def test_the_static_graph_has_the_shapes_counts_and_errors(lab, wide):
    lab.page.set_content(wide._repr_html_())
    image = lab.page.get_by_role("img", name="The graph of the steps")
    assert image.evaluate("image => image.naturalWidth") > 6 * layout.WIDTH
    picture(lab, "pipeline-static")
    errors = lab.page.locator("[style*='solid var(--jp-error-color1']")
    expect(errors).to_have_text([re.compile("^The step ")] * 3)

    drawing = base64.b64decode(image.get_attribute("src").partition(",")[2]).decode()
    assert (drawing.count("#loop"), drawing.count("#condition")) == (1, 2)
    assert "1 of 3 failed" in drawing
    assert all(f"…{size}<" in drawing for size in SIZES)


def test_every_part_of_run_details_and_a_clone(shared_lab, jupyter):
    lab = shared_lab
    lab.open(jupyter.notebook("pipeline.ipynb", *example_cells("pipeline.ipynb"))).run_all()
    first, second = lab.card.nth(0), lab.card.nth(1)
    expect(node(first, "publish")).to_contain_text("Succeeded")
    expect(node(second, "publish")).to_contain_text("Skipped")
    expect(second.get_by_role("img", name="Cached")).to_have_count(4)
    expect(second.locator("[data-arrow]")).to_have_count(4)
    node(second, "publish").click()
    expect(second.locator(".mlt-panel")).to_contain_text("Its condition is false")
    picture(lab, "pipeline-in-a-cell")
    assert (jupyter.root / "digits.keras").exists()

    button(first, "Details").click()
    page, panel = lab.main, lab.main.locator(".mlt-panel")
    crumbs = page.get_by_role("navigation", name="Breadcrumb")
    expect(crumbs).to_contain_text(re.compile("All jobs.digits-pipeline.digits-pipeline-"))
    expect(crumbs.get_by_role("img", name="Succeeded")).to_be_visible()
    node(page, "evaluate").click()
    expect(panel.locator(".mlt-matrix tbody tr")).to_have_count(10)
    picture(lab, "pipeline-artifacts")
    for name, part in {"roc": ".js-plotly-plot", "table": ".mlt-table", "html": "iframe"}.items():
        button(panel.get_by_role("group", name="Artifacts"), name).click()
        expect(panel.locator(part)).to_be_visible()
    task = tab(panel, "Task configuration")
    expect(task.get_by_role("row", name="model Sequential (from train)")).to_be_visible()
    expect(task.get_by_role("row", name="accuracy")).to_contain_text("0.")
    picture(lab, "pipeline-task")
    node(page, "publish").click()
    expect(tab(panel, "Logs")).to_contain_text("Saved a model")
    node(page, "train").click()
    expect(panel.locator(".mlt-tile")).to_have_count(2)
    node(page, "tune").click()
    expect(panel.locator("[data-trial]")).to_have_count(3)
    panel.locator('[data-trial="1"]').click()
    expect(panel.get_by_role("region", name="Trial 1").locator(".mlt-tile")).to_have_count(1)
    picture(lab, "pipeline-search")

    width, handle = panel.bounding_box()["width"], page.get_by_role("separator").bounding_box()
    drag(lab, handle["x"] + 2, handle["y"] + 50, -120)
    assert panel.bounding_box()["width"] == pytest.approx(width + 120, abs=5)
    button(panel, "Close").first.click()
    button(page, "Refresh").click()
    expect(tab(page, "Config").get_by_role("row", name="epochs")).to_contain_text("12")

    button(page, "Clone").click()
    expect(page.get_by_label("good_enough")).to_have_value("0.85")
    expect(page.get_by_label("Schedule", exact=True)).to_have_value("Run right away")
    page.get_by_label("good_enough").fill("0.5")
    page.get_by_label("Description").fill("a lower <bar>")
    picture(lab, "pipeline-clone")
    button(page, "Start").click()
    expect(node(page, "evaluate")).to_contain_text("Cached")
    expect(tab(page, "Config")).to_contain_text("a lower <bar>")
    assert mlt.get("digits-pipeline").wait().parameters["good_enough"] == 0.5


def drag(lab, x, y, right):
    lab.page.mouse.move(x, y)
    lab.page.mouse.down()
    lab.page.mouse.move(x + right, y, steps=5)
    lab.page.mouse.up()


@pytest.mark.thorough
def test_the_graph_is_there_at_once_stays_still_and_can_be_moved(lab, jupyter):
    cells = [f"%%step a\n{gate('go-a')}x = 1", f"%%step b\n{gate('never')}y = x", "%%step c\nz = x"]
    lab.open(jupyter.notebook("steady.ipynb", LOAD, *cells, "%pipeline steady")).run_all()
    expect(node(lab.card, "a")).to_contain_text("Running")
    before = places(lab.card)
    write(jupyter.root / "go-a", "")
    expect(node(lab.card, "c")).to_contain_text("Succeeded")
    assert (len(before), places(lab.card)) == (3, before)

    box = node(lab.card, "a").bounding_box()
    drag(lab, box["x"] + 20, box["y"] + 20, 50)
    assert places(lab.card) == [(x + 50, y, width) for x, y, width in before]
    expect(lab.card.locator(".mlt-panel")).to_have_count(0)
    button(lab.card, "Zoom in").click()
    assert places(lab.card)[0][2] == before[0][2] * 1.25
    button(lab.card, "Fit").click()
    assert places(lab.card) == before

    button(lab.card, "Stop").click()
    expect(node(lab.card, "b")).to_contain_text("Stopped")


def test_a_schedule_is_made_in_clone_and_managed_in_the_panel(lab, mixed):
    lab.open().command("mltrain:clone", name=mixed.name)
    lab.main.get_by_label("Schedule", exact=True).select_option("Repeat at set times")
    lab.main.get_by_label("Cron line").fill("often")
    button(lab.main, "Save schedule").click()
    expect(lab.main.locator(".mlt-form")).to_contain_text("is not a cron line")
    lab.main.get_by_label("Cron line").fill("0 0 1 1 *")
    lab.main.get_by_label("Time zone").fill("Asia/Tokyo")
    button(lab.main, "Save schedule").click()

    row = lab.panel.locator('[data-schedule="mixed"]')
    expect(row).to_contain_text("00:00 JST")
    picture(lab, "schedules")
    button(row, "Pause").click()
    expect(row).to_contain_text("Paused")
    button(row, "Delete").click()
    button(lab.page.get_by_role("dialog"), "Delete").click()
    expect(row).to_have_count(0)


def look_into_the_failed_item(scope):
    node(scope, "each").click()
    panel = scope.locator(".mlt-panel")
    expect(panel.get_by_role("tabpanel", name="Logs")).to_contain_text("ZeroDivisionError")
    panel.get_by_label("Item").select_option(index=0)
    expect(tab(panel, "Logs")).to_contain_text("item 1")
    node(scope, "make").click()
    expect(tab(panel, "Logs")).to_contain_text("<b>made</b>")


def test_a_report_has_the_steps(lab, mixed, tmp_path):
    mltrain("report", mixed.name, "-o", tmp_path / "report.html")
    lab.page.goto((tmp_path / "report.html").as_uri())

    look_into_the_failed_item(lab.card)


@pytest.mark.thorough
def test_the_widget_has_them_too(plain_lab, jupyter, mixed):
    cell = "import jupyter_mltrain as mlt\nmlt.get('mixed').widget()"
    plain_lab.open(jupyter.notebook("widget.ipynb", cell)).run_all()
    look_into_the_failed_item(plain_lab.card)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sets(st.integers(0, 14), max_size=3), min_size=1, max_size=15))
def test_nothing_overlaps_and_arrows_point_down(parents):
    nodes = {
        str(n): Node(str(n), "", after=[str(p) for p in own if p < n])
        for n, own in enumerate(parents)
    }
    drawn = layout.of(
        PipelineSnapshot("", "", "", "", 0, {}, [], nodes=dict(reversed(nodes.items())))
    )

    for (x, y), (u, v) in itertools.combinations(drawn.places.values(), 2):
        assert abs(x - u) >= layout.WIDTH or y != v
    for key, (x, y) in drawn.places.items():
        assert 0 <= x <= drawn.width - layout.WIDTH
        assert all(drawn.places[parent][1] < y for parent in nodes[key].after)
        assert bool(nodes[key].after) == any(end == key for _, end in drawn.arrows)
        crossings = (point for points in drawn.arrows.values() for point in points[1:-1])
        assert not any(x <= u <= x + layout.WIDTH and v == y for u, v in crossings)
