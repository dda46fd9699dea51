"""The sidebar, and the pages and forms that it opens."""

import datetime
import json
import shutil

import pytest
from playwright.sync_api import expect
from support.appearance import check_appearance
from support.copies import copy_run
from support.lab import Jupyter, button, picture, plotted
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

LONG = "resnet50-imagenet-mixup-label-smoothing"
TUNED = """
import jupyter_mltrain as mlt
lr, steps = 0.5, 3
for i in range(steps): mlt.log(loss=lr / (i + 1))
"""
# Whether the element shows this piece of its text, which is neither clipped nor clamped away.
SHOWS = """(element, piece) => {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const node = texts.currentNode, end = node.data.indexOf(piece) + piece.length;
    if (end < piece.length) continue;
    const range = new Range();
    range.setStart(node, end - 1);
    range.setEnd(node, end);
    const { x, y, width, height } = range.getBoundingClientRect();
    return document.elementFromPoint(x + width / 2, y + height / 2) === node.parentElement;
  }
}"""


@pytest.fixture
def lab(shared_lab):
    shared_lab.open().command("mltrain:show-panel", filter="")
    yield shared_lab
    shared_lab.command("mltrain:show-panel", filter="")


def test_clone_compare_attach_and_delete_from_the_panel(lab, jupyter):
    first = mlt.tfjob(TUNED, "tuned").wait()
    lab.open(jupyter.notebook("attach.ipynb", "1")).show_panel()
    expect(lab.row(first.name)).to_contain_text(" kB")
    first.tag("chosen")
    lab.panel.get_by_label("Filter runs").fill("chosen")
    expect(lab.panel.locator(".mlt-run")).to_contain_text(["#chosen"])
    lab.panel.get_by_label("Filter runs").fill("TUNED succ")
    expect(lab.panel.locator(".mlt-run")).to_have_count(1)

    lab.act(first.name, "Clone")
    field = lab.main.get_by_label("lr", exact=True)
    expect(field).to_have_value("0.5")
    field.fill("fast")
    field.press("Enter")
    expect(lab.main.get_by_role("alert")).to_contain_text("Give a number")
    check_appearance(lab.main, "clone")
    field.fill("4")
    field.press("Enter")
    expect(lab.panel.locator(".mlt-run")).to_have_count(2)
    second = mlt.get("tuned")
    expect(lab.main.get_by_label("Breadcrumb")).to_have_text(f"All jobs›tuned›{second.name}")  # noqa: RUF001
    lab.main.get_by_role("tab", name="Config").click()
    button(lab.main, "Refresh").click()
    expect(lab.main.get_by_role("row", name="Cloned from")).to_contain_text(first.name)

    lab.row(second.name).locator(".mlt-run-name").click()  # its buttons push the next row down
    lab.row(first.name).locator(".mlt-run-name").dblclick(delay=60)
    expect(lab.main.get_by_label("Breadcrumb")).to_contain_text(first.name)

    for run in (first, second):
        lab.panel.get_by_label(f"Compare {run.name}").check()
    with lab.page.expect_response(
        lambda r: (
            "api/workspaces" in r.url
            and '"current":"mltrain-compare' in (r.request.post_data or "")
        )
    ):
        button(lab.panel, "Compare 2 runs").click()
    lab.page.reload()
    expect(lab.main.locator("tr[data-differs=true]")).to_have_text(["lr differs0.54"])
    until(lambda: plotted(lab.main, "data.map(trace => trace.y[0])") == [0.5, 4])
    expect(lab.panel).to_be_visible()
    picture(lab, "compare")

    lab.act(second.name, "Attach in notebook")
    expect(lab.page.locator(".jp-mod-active .cm-content")).to_contain_text(f"attach {second.name}")
    lab.wait_until_ready("attach.ipynb")
    lab.run_all()
    expect(lab.card.locator("header")).to_contain_text(second.name)

    lab.act(first.name, "Delete")
    button(lab.page.locator(".jp-Dialog"), "Cancel").last.click()
    assert first.folder.exists()
    lab.command("apputils:activate-command-palette")
    lab.page.locator(".lm-CommandPalette-input").fill(f"Delete {first.name}")
    lab.page.locator(".lm-CommandPalette-item", has_text=first.name).first.click()
    button(lab.page.locator(".jp-Dialog"), "Delete").click()
    expect(lab.row(first.name)).to_have_count(0)
    assert not first.folder.exists()


def test_long_names_and_causes_can_be_read_and_found(lab):
    code = "raise ValueError('Input 0 of layer `dense` expects 224 columns, and got 299')"
    run = mlt.tfjob(code, LONG, description="Trying wider crops")
    toast = lab.page.locator(".Toastify__toast", has_text=run.name)
    expect(toast).to_contain_text("layer dense expects")
    names = [run.name, *(copy_run(run, f"{LONG}-k{n}qz").name for n in range(5))]

    words = lab.panel.get_by_label("Filter runs")
    for each in ("valueerror 299", "wider crops"):
        words.fill("nothing of the kind")
        expect(lab.panel.locator(".mlt-run")).to_have_count(0)
        words.fill(each)
        expect(lab.panel.locator(".mlt-run")).to_have_count(6)
    for tab in ("All runs", "Jobs"):
        lab.panel.get_by_role("tab", name=tab).click()
        picture(lab, f"sidebar-{tab}")
        for name in names:
            assert lab.row(name).evaluate(SHOWS, name[-4:]), name
        assert lab.row(run.name).evaluate(SHOWS, "got 299")
    assert "`" not in lab.panel.inner_text()
    lab.act(run.name, "Details")
    expect(lab.page.locator("#jp-main-dock-panel .lm-mod-current")).to_contain_text(run.name[-4:])
    check_appearance(lab.panel, "sidebar")


def test_the_focus_stays_and_a_failed_request_is_forgotten_on_reconnecting(window, jupyter):
    runs = [mlt.tfjob(gate(), "focused") for _ in range(2)]
    lab, sockets = window(jupyter), []

    def relay(socket):
        sockets.append(socket)
        socket.connect_to_server()

    lab.page.route_web_socket("**/mltrain/api/v1/watch*", relay)
    lab.open().command("mltrain:show-panel", filter="job:focused")
    lab.act(runs[0].name, "Details")
    lab.page.route("**/stop*", lambda route: route.abort(), times=1)
    stop = lab.main.get_by_role("button", name="Stop", exact=True)
    stop.click()
    expect(lab.main.get_by_role("alert")).to_contain_text("server cannot be reached")
    sockets[-1].close()
    expect(lab.main.get_by_role("alert")).to_have_count(0)

    stop.press("Enter")
    expect(button(lab.main, "Resume")).to_be_visible()
    expect(lab.main.locator(":focus")).to_have_count(1)
    lab.act(runs[1].name, "Stop")
    expect(lab.row(runs[1].name)).to_contain_text("Stopped")
    expect(lab.row(runs[1].name).locator(".mlt-run-name")).to_be_focused()
    lab.act(runs[1].name, "Delete")
    button(lab.page.get_by_role("dialog"), "Delete").click()
    expect(lab.row(runs[0].name).locator(".mlt-run-name")).to_be_focused()


def test_a_schedule_shows_its_last_runs_after_a_breadcrumb_was_followed(lab):
    by_hand = mlt.tfjob(TUNED, "weekly").wait()
    schedule = mlt.tfjob("raise OSError('no new data')", "weekly", schedule="0 0 1 1 *")
    other = copy_run(by_hand, "unscheduled-abcd")
    earlier = copy_run(by_hand, "weekly-aaaa", schedule="weekly")
    (state_file,) = by_hand.folder.parents[1].glob("schedules/weekly-*/schedule.json")
    due = {"next": datetime.datetime.now().timestamp()}
    state_file.write_text(json.dumps(json.loads(state_file.read_text()) | due))

    lab.command("mltrain:open", name=other.name)
    button(lab.main.get_by_label("Breadcrumb"), "unscheduled").first.click()
    expect(lab.panel.get_by_label("Filter runs")).to_have_value("job:unscheduled")
    lab.panel.get_by_role("tab", name="Schedules").click()
    last_runs = lab.panel.get_by_label("Last runs of weekly").get_by_role("button")
    expect(last_runs).to_contain_text(["Failed", "Succeeded"])
    expect(last_runs).to_have_count(2)
    expect(last_runs.first).to_contain_text("no new data")
    check_appearance(lab.panel, "schedules")
    last_runs.last.click()
    expect(lab.main.get_by_label("Breadcrumb")).to_contain_text(earlier.name)
    schedule.delete()


def test_in_notebook_7_a_page_has_a_whole_tab(window, jupyter):
    run = mlt.tfjob(TUNED + gate(), "seven")
    lab = window(jupyter).open(jupyter.notebook("seven.ipynb", "1"), app="notebook")
    lab.command("mltrain:show-panel", filter="job:seven")
    button(lab.panel, "Run this notebook…").click()
    expect(lab.main.get_by_label("Job name")).to_have_value("seven")
    assert lab.main.bounding_box()["width"] > 600
    picture(lab, "notebook-7-form")
    button(lab.main, "Cancel").click()

    with lab.context.expect_page() as opened:
        button(lab.panel, "Table of runs").click()
    tab = opened.value
    page = tab.locator(".mlt-page")
    page.get_by_label("Filter the table").fill("job=seven")
    assert page.bounding_box()["width"] > 0.95 * tab.viewport_size["width"]
    button(page, run.name).click()
    until(lambda: plotted(page) == [3])
    expect(tab).to_have_title(run.name)
    button(page, "Stop").click()
    expect(lab.row("seven")).to_contain_text("Stopped")
    lab.page = tab
    picture(lab, "notebook-7-details")
    tab.go_back()
    expect(page.locator("[data-run]")).to_contain_text(["Stopped"])


@pytest.mark.thorough
def test_an_empty_panel_a_lost_server_and_its_return(window, own_home, tmp_path):
    server = Jupyter(tmp_path)
    with server:
        lab = window(server).open()
        lab.show_panel()
        lab.command("mltrain:show-runs")
        expect(lab.panel).to_contain_text("%%tfjob digits")
        expect(lab.main).to_contain_text("No runs yet")
        picture(lab, "empty")
    expect(lab.panel).to_contain_text("connection to the server is lost")
    mlt.tfjob(gate(), "meanwhile").stop()
    (own_home / "runs/torn-abcd").mkdir()
    with server:
        expect(lab.row("meanwhile")).to_contain_text("Stopped")
        expect(lab.row("torn")).to_contain_text("Damaged")
        expect(lab.main.locator('[data-run="torn-abcd"]')).to_contain_text("Damaged")
        expect(lab.panel).not_to_contain_text("is lost")
    shutil.rmtree(own_home / "runs/torn-abcd")
