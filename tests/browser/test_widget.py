"""The view as an ipywidgets widget, in a JupyterLab that lacks our extension."""

import json
import re

import pytest
from playwright.sync_api import expect
from support.appearance import check_appearance
from support.files import write
from support.lab import button, plotted
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

LOAD = "%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt"
WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
# Reports a point whenever the test makes the next file.
STEPS = """
import os, time, jupyter_mltrain as mlt
mlt.log_table([{"class": "tabby"}])
for line in range(100): print("line", line)
for step in range(1, 4):
    while not os.path.exists(f"{prefix}-{step}"): time.sleep(0.02)
    mlt.log(loss=1 / step); print("step", step, "of", mlt.replica().index)
"""


def start(lab, name, *later_cells, options=""):
    """Open a notebook whose job waits before its first step."""
    cell = f"%%tfjob {name} --set prefix={name} {options}{STEPS}"
    lab.open(lab.jupyter.notebook(f"{name}.ipynb", LOAD, cell, *later_cells))
    return lambda step: write(lab.jupyter.root / f"{name}-{step}", "")


def tab(scope, name):
    return scope.get_by_role("tab", name=name).first


def saved_output(lab, name):
    lab.save()
    cells = json.loads((lab.jupyter.root / f"{name}.ipynb").read_text())["cells"]
    return cells[1]["outputs"][0]["data"]


def test_it_keeps_its_state_and_answers_while_its_cell_waits(plain_lab):
    lab, card = plain_lab, plain_lab.card
    take_step = start(lab, "waits", "print('next' + ' cell')", options="--workers 2")
    lab.run_all()
    take_step(1)
    tab(card, "Metrics").click()
    until(lambda: plotted(card)[-1] == 1)
    tab(card, "Artifacts").click()
    expect(card.get_by_role("cell", name="tabby")).to_be_visible()

    tab(card, "Logs").click()
    card.get_by_label("Replica", exact=True).select_option("worker-1")
    search = card.get_by_label("Search the log")
    search.fill("step")
    take_step(2)
    until(lambda: "0.5" in "".join(saved_output(lab, "waits")["text/plain"]))
    expect(card.get_by_label("Log of worker-1")).to_have_text("step 1 of 1\nstep 2 of 1")
    expect(search).to_be_focused()
    expect(lab.page.locator(".mltrain-run")).to_be_hidden()
    check_appearance(card, "widget-logs")

    button(card, "Stop").press("Enter")
    expect(lab.page.get_by_text("[run-stopped]")).to_be_attached()
    expect(card.locator("header")).to_contain_text("Stopped")
    expect(card.locator("header")).to_be_focused()
    expect(search).to_have_value("step")
    expect(lab.page.get_by_text("next cell")).to_have_count(0)
    assert "Stopped" in "".join(saved_output(lab, "waits")["text/html"])


def test_a_restart_and_a_reload_leave_the_last_state_and_how_to_attach(plain_lab):
    lab, card = plain_lab, plain_lab.card
    take_step = start(lab, "outlives", "")
    lab.run_all()
    take_step(1)
    take_step(2)
    expect(button(card, "Stop")).to_be_visible()
    until(lambda: "0.5" in "".join(saved_output(lab, "outlives")["text/plain"]))
    assert WIDGET_TYPE not in saved_output(lab, "outlives")
    attach = f"%mltrain attach {mlt.get('outlives').name}"

    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(card.locator(".mlt-note code").last).to_have_text(attach)
    expect(card.locator("header")).to_contain_text("Last seen: Running")
    expect(button(card, "Stop")).to_have_count(0)
    header = card.locator("header").inner_text()
    check_appearance(card, "widget-after-restart")
    lab.page.wait_for_timeout(1100)
    assert card.locator("header").inner_text() == header

    lab.save()
    lab.page.reload()
    lab.wait_until_ready("outlives.ipynb")
    output = lab.page.locator(".jp-OutputArea-output:visible").first
    expect(output).to_contain_text(re.compile(f"loss 0.5.*last seen, on .* {attach}", re.S))

    lab.run_in_last_cell(f"{LOAD}\n{attach}")
    expect(button(card, "Stop")).to_be_visible()
    take_step(3)
    expect(card.locator("header")).to_contain_text("Succeeded")
    expect(lab.page.get_by_text("model not found")).to_have_count(0)


def test_trials_and_steps_open_and_stop_while_the_cell_waits(plain_lab, jupyter):
    lab, card = plain_lab, plain_lab.card
    trial = f"size = 1\nprint('size', size)\nif size == 1:\n    {gate('never')}score = size"
    cells = (
        f"%%experiment sizes --maximize score --param size=1..2 --algorithm grid\n{trial}",
        f"%%step slow\nprint('in the' + ' step')\n{gate('never')}",
        "%pipeline held",
    )
    lab.open(jupyter.notebook("parts.ipynb", LOAD, *cells)).run_all()
    card.locator('[data-trial="1"]').click()
    expect(card.get_by_label("Log of worker-0")).to_contain_text("size 1")
    button(card, "Stop trial 1").click()

    card.locator('[data-node="slow"]').click()
    tab(card.last, "Logs").click()
    expect(card.last.get_by_label("Log of worker-0")).to_contain_text("in the step")
    button(card.last.locator("header").first, "Stop").click()
    expect(card.locator('[data-node="slow"]')).to_contain_text("Stopped")
    assert [trial.status for trial in mlt.get("sizes").trials] == ["Stopped", "Succeeded"]


def test_where_the_output_keeps_the_widget_an_update_keeps_its_state(plain_lab):
    """As in VS Code and Colab, which the widget tells from JupyterLab by this element."""
    lab, card = plain_lab, plain_lab.card
    take_step = start(lab, "elsewhere")
    lab.page.evaluate("window['jupyter-config-data'].id = 'hidden-config'")
    try:
        lab.run_all()
        tab(card, "Logs").click()
        log = card.get_by_label("Log of worker-0")
        expect(log).to_contain_text("line 0\n")
        log.focus()
        log.evaluate("log => log.scrollTo(0, 100)")
        expect(card.get_by_label("Follow")).not_to_be_checked()
        for step in (1, 2, 3):
            take_step(step)
        until(lambda: "Succeeded" in "".join(saved_output(lab, "elsewhere")["text/html"]))
    finally:
        lab.page.evaluate("window['hidden-config'].id = 'jupyter-config-data'")

    assert WIDGET_TYPE in saved_output(lab, "elsewhere")
    expect(card.locator("header")).to_contain_text("Succeeded")
    expect(log).to_be_focused()
    until(lambda: log.evaluate("log => log.scrollTop") == 100)


@pytest.mark.thorough
def test_a_detached_view_is_live_again_after_a_reload_and_notices_a_killed_kernel(plain_lab):
    lab, card = plain_lab, plain_lab.card
    take_step = start(lab, "detached", options="--detach")
    lab.run_all()
    until(lambda: card.count() and WIDGET_TYPE not in saved_output(lab, "detached"))
    lab.page.reload()
    lab.wait_until_ready("detached.ipynb")
    take_step(1)
    tab(card, "Logs").click()
    expect(card).to_contain_text("step 1 of 0")

    kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
    lab.page.evaluate(f"void {kernel}.requestExecute({{code: 'import os; os._exit(1)'}})")
    expect(card.locator("header")).to_contain_text("Last seen: Running")
    button(lab.page.locator(".jp-Dialog"), "Ok").click()
    mlt.get("detached").stop()
