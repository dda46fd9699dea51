"""A job's journeys through real JupyterLab. SCREENSHOTS=folder keeps a picture of each."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.appearance import check_appearance
from support.commands import mltrain
from support.files import ROOT, write
from support.lab import button, picture, plotted
from support.runs import DIGITS
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

MIME_TYPE = "application/vnd.mltrain.run+json"
LOAD = "%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt"
TEXT = '<img src="http://elsewhere.invalid/x" onerror="document.title=1">'
# Reports a point whenever the test makes the next file.
STEPS = """
import os, time, jupyter_mltrain as mlt
for step in range(1, 4):
    while not os.path.exists(f"{prefix}-{step}"): time.sleep(0.02)
    mlt.log(loss=1 / step, accuracy=step / 4); print("step", step)
"""
EVERY_ARTIFACT = f"""
import matplotlib.figure, plotly.graph_objects as go, jupyter_mltrain as mlt
note = {TEXT!r}
for step in range(5000): mlt.log({{"loss": 9 if step == 777 else 1 / (step + 1), note: step}})
for line in range(1200): print("line", line)
for percent in range(101): print(f"\\r{{percent}}%", end="")
print("\\n" + note)
mlt.log_confusion_matrix([[8, 1], [2, 5]], ["cat", note])
mlt.log_roc([0, 0.25, 1], [0, 0.75, 1])
mlt.log_table([{{"name": note, "value": 0.123456789}}])
mlt.log_html('''<p id="out"></p><img src="http://elsewhere.invalid/y"><script>
let seen = "sealed"; try {{ seen = parent.document.title }} catch {{}}
out.textContent = seen</script>''')
mlt.log_markdown("# Heading\\n" + note + "\\n\\n![a](http://elsewhere.invalid/z) [b](javascript:x)")
axes = matplotlib.figure.Figure(figsize=(4, 2)).subplots(); axes.plot([1, 3, 2])
mlt.log_figure(axes)
mlt.log_figure(go.Figure(go.Bar(y=[1, 2]), {{"images": [{{"source": "http://elsewhere.invalid/w"}}]}}))
open("notes.txt", "w").write("some notes"); mlt.log_file("notes.txt")
"""


@pytest.fixture(scope="module")
def rich_run(tmp_path_factory):
    return mlt.tfjob(
        EVERY_ARTIFACT, "rich", workdir=tmp_path_factory.mktemp("rich"), out="note"
    ).wait()


def stepping(name):
    return f"%%tfjob {name} --set prefix={name}{STEPS}"


def test_the_demo_runs_live_and_stops_while_its_cell_waits(shared_lab, jupyter):
    lab = shared_lab
    demo = (ROOT / "examples/digits.ipynb").read_text().replace("epochs = 15", "epochs = 9999")
    (jupyter.root / "digits.ipynb").write_text(demo)
    lab.open("digits.ipynb").show_panel()
    lab.panel.get_by_label("Filter runs").fill("")
    lab.run_all()

    expect(lab.card.locator(".mlt-tile", has_text="Running")).to_have_count(2)
    expect(lab.row("digits")).to_contain_text(re.compile("Running.*val_loss"))
    expect(lab.card).to_contain_text(re.compile(r"Epoch \d+/9999 .* left"))
    chart = lab.card.get_by_role("group", name="Chart of loss")
    first = plotted(chart)
    until(lambda: min(plotted(chart)) > max(first))
    assert plotted(chart, "data.map(trace => trace.name)") == ["loss", "val_loss"]

    button(lab.card, "Stop").press("Enter")
    expect(lab.card.locator(".mlt-tile", has_text="Stopped")).to_have_count(2)
    expect(lab.card.locator("header")).to_be_focused()
    expect(lab.row("digits")).to_contain_text("Stopped")
    toasts = lab.page.locator(".Toastify__toast")
    expect(toasts.filter(has_text=f"{mlt.get('digits').name} stopped")).to_be_visible()
    expect(lab.page.get_by_text("[run-stopped]")).to_be_attached()

    lab.command("application:close")
    lab.page.get_by_role("button", name="Discard").click()
    lab.act("digits", "Open its notebook")
    expect(lab.page.get_by_role("heading", name="A first job")).to_be_visible()


def test_the_view_survives_a_restart_and_a_reload_and_is_saved_as_it_ended(shared_lab, jupyter):
    lab = shared_lab
    lab.open(jupyter.notebook("survive.ipynb", LOAD, stepping("survive"))).run_all()
    write(jupyter.root / "survive-1", "")
    until(lambda: plotted(lab.card) == [1])
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    lab.save()
    lab.page.reload()
    expect(lab.card.locator("header")).to_contain_text("Running")

    lab.card.get_by_label("Log scale").check()
    until(lambda: plotted(lab.card, "layout.yaxis.type") == "log")
    area = lab.card.locator(".nsewdrag").first.bounding_box()
    lab.page.mouse.move(area["x"] + 50, area["y"] + 50)
    lab.page.mouse.down()
    lab.page.mouse.move(area["x"] + 250, area["y"] + 55, steps=5)
    lab.page.mouse.up()
    until(lambda: not plotted(lab.card, "layout.xaxis.autorange"))
    zoom = plotted(lab.card, "layout.xaxis.range")
    chart = lab.card.get_by_role("group", name="Chart of loss")
    for step in (2, 3):
        write(jupyter.root / f"survive-{step}", "")
        expect(chart.get_by_role("button", name="loss").first).to_contain_text(f"{1 / step:.4}")
    assert plotted(lab.card, "layout.xaxis.range") == zoom

    def saved_output():
        lab.save()
        return json.loads((jupyter.root / "survive.ipynb").read_text())["cells"][1]["outputs"][0][
            "data"
        ]

    until(lambda: saved_output()[MIME_TYPE]["status"] == "Succeeded")
    assert sorted(saved_output()) == [MIME_TYPE, "text/html", "text/plain"]
    assert "Succeeded" in "".join(saved_output()["text/html"])


def test_saved_outputs_are_small_and_draw_without_their_runs(lab, jupyter, notebook, rich_run):
    (output,) = notebook.run("mlt.get('rich')").displays
    assert len(json.dumps(output, indent=7)) < 100_000
    gone = {**output, MIME_TYPE: {**output[MIME_TYPE], "name": "gone-abcd", "status": "Running"}}
    outputs = [{MIME_TYPE: {"name": "../x"}}, gone, output]
    path = jupyter.root / jupyter.notebook("saved.ipynb", "1")
    document = json.loads(path.read_text())
    document["cells"][0]["outputs"] = [
        {"output_type": "display_data", "metadata": {}, "data": data} for data in outputs
    ]
    path.write_text(json.dumps(document))

    lab.open("saved.ipynb")
    lab.context.route("**/logs?*", lambda route: route.abort(), times=1)
    expect(lab.page.get_by_text("This view cannot be drawn")).to_be_visible()
    expect(lab.card.first).to_contain_text("This is how it was last seen")
    expect(lab.card.filter(has=lab.page.locator(".js-plotly-plot"))).to_have_count(2)
    expect(button(lab.card, "Stop")).to_have_count(0)
    assert len([url for url in lab.requests if "plotly.js" in url]) == 1

    lab.card.last.get_by_role("tab", name="Logs").click()
    expect(lab.card.last).to_contain_text("line 800")  # asked for again after the failure
    with lab.page.expect_request(
        lambda request: request.method == "PUT" and "saved" in request.url
    ):
        lab.page.keyboard.press("Control+s")  # the notebook's shortcuts work from inside the view


def check_logs_and_artifacts(lab, view):
    until(lambda: 9 in plotted(view, "data[0].y"))
    expect(view.get_by_role("group", name=f"Chart of {TEXT}")).to_be_visible()
    view.get_by_role("tab", name="Logs").click()
    log = view.get_by_label("Log of worker-0")
    expect(log).to_contain_text(f"line 1199\n100%\n{TEXT}")
    view.get_by_label("Search the log").fill("LINE 11")
    expect(view).to_contain_text("111 matches")

    view.get_by_role("tab", name="Logs").press("ArrowRight")
    expect(view.locator(".mlt-matrix tbody tr").last).to_have_text(f"{TEXT}25")
    picture(lab, "matrix")
    artifacts, shown = view.get_by_role("group", name="Artifacts"), view.locator(".mlt-artifact")
    button(artifacts, "roc").click()
    expect(shown).to_contain_text("Area under the curve: 0.750")
    assert plotted(shown) == [2, 3]
    picture(lab, "roc")
    button(artifacts, "table").click()
    expect(shown.locator("td")).to_have_text([TEXT, "0.12346"])
    button(artifacts, "html").click()
    expect(shown.frame_locator("iframe").locator("#out")).to_have_text("sealed")
    button(artifacts, "markdown").click()
    expect(shown.get_by_role("heading")).to_have_text("Heading")
    expect(shown.locator("img, a[href^=javascript]")).to_have_count(0)
    button(artifacts, "image").click()
    until(lambda: shown.locator("img").evaluate("image => image.naturalWidth"))
    button(artifacts, "plotly").click()
    expect(shown.locator(".barlayer .point")).to_have_count(2)
    picture(lab, "plotly")
    button(artifacts, "notes.txt").click()
    with lab.page.expect_download() as download:
        button(shown, "Download").click()
    assert download.value.suggested_filename == "notes.txt"
    assert download.value.path().read_text() == "some notes"
    assert lab.page.title() != "1"


def test_logs_and_artifacts_on_the_details_page(shared_lab, rich_run):
    lab = shared_lab.open()
    lab.command("mltrain:open", name=rich_run.name)
    check_logs_and_artifacts(lab, lab.main)
    lab.main.get_by_role("tab", name="Logs").click()
    log = lab.main.get_by_label("Log of worker-0")
    expect(log).to_contain_text("line 702\n")
    button(lab.main, "Earlier lines").click()
    expect(log).to_contain_text("line 202\n")
    expect(lab.main.get_by_label("Follow")).not_to_be_checked()
    check_appearance(lab.main, "logs")
    button(lab.main, "Fill the page with the log").click()
    until(lambda: log.bounding_box()["height"] > 800)


def test_a_report_works_from_a_file(lab, rich_run):
    mltrain("report", "rich", "-o", "report.html")
    lab.page.goto(Path("report.html").resolve().as_uri())
    check_logs_and_artifacts(lab, lab.card)
    expect(lab.page.get_by_role("table", name="Parameters")).to_contain_text(TEXT)


def test_a_failure_is_shown_and_the_panel_works_by_keyboard(shared_lab):
    lab = shared_lab
    run = mlt.tfjob(
        "import jupyter_mltrain as mlt\n1 / (1 - mlt.replica().index)", "fails", workers=2
    )
    lab.open().command("mltrain:show-panel", filter="fails")
    expect(lab.row("fails")).to_contain_text("Failed")
    lab.panel.locator(".mlt-job").focus()
    for key in ("ArrowDown", "Enter", "Enter"):
        lab.page.keyboard.press(key)
    expect(lab.main.get_by_role("alert")).to_contain_text("worker-1 raised ZeroDivisionError")
    expect(lab.main.get_by_label("Replica", exact=True)).to_have_value("worker-1")
    lab.main.get_by_text("Traceback", exact=True).click()
    check_appearance(lab.main, "failure")
    run.delete()
    expect(lab.main).to_contain_text("no run called")
    lab.panel.get_by_label("Filter runs").fill("")


@pytest.mark.thorough
def test_tensorboard_draws_behind_jupyters_login(lab):
    mlt.tfjob(
        DIGITS + "build().fit(x, y, epochs=3, callbacks=keras.callbacks.TensorBoard('b'))", "tb"
    ).wait()
    lab.open().command("mltrain:open", name=mlt.get("tb").name)
    lab.main.get_by_role("tab", name="Artifacts").click()
    with lab.context.expect_page() as opened:
        lab.main.get_by_role("link", name="Open TensorBoard").click()
    board = lab.page = opened.value
    until(
        lambda: (
            "epoch_loss"
            in str(lab.jupyter.call("GET", "runs/tb/tensorboard/data/plugin/scalars/tags"))
        )
    )
    with board.expect_response(lambda r: "timeSeries" in r.url and r.ok):
        board.reload()
    expect(board.locator("scalar-card", has_text="epoch_loss")).to_be_visible()


def test_a_widget_in_a_box_of_ones_own_has_it_all(plain_lab, jupyter, rich_run):
    in_a_box = (
        "import ipywidgets\nipywidgets.VBox([ipywidgets.Label('Mine'), mlt.get('rich').widget()])"
    )
    cells = (LOAD, in_a_box, f"mlt.tfjob({gate('never')!r}, 'stoppable').widget()")
    lab = plain_lab.open(jupyter.notebook("widget.ipynb", *cells))
    lab.run_all()

    check_logs_and_artifacts(lab, lab.page.locator(".widget-vbox .mlt-card"))
    button(lab.card, "Stop").click()
    expect(lab.card.last.locator("header")).to_contain_text("Stopped")
