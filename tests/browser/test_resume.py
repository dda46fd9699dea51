"""The Resume button."""

import pytest
from playwright.sync_api import expect
from support.lab import button, picture
from support.resumable import LOOP
from support.waiting import until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


@pytest.mark.thorough
def test_a_stopped_run_goes_on_from_its_page(shared_lab):
    lab = shared_lab
    first = mlt.tfjob(LOOP, "halted")
    until(lambda: "waiting" in first.logs())
    first.stop()
    lab.open().command("mltrain:show-panel", filter="halted")
    lab.act(first.name, "Details")
    button(lab.main, "Resume").click()

    lab.main.get_by_label("waits_at").fill("-1")
    memory = lab.main.get_by_label("Memory each")
    memory.fill("lots")
    memory.press("Enter")
    expect(lab.main.get_by_role("alert")).to_contain_text("“Memory each” cannot be")
    picture(lab, "resume")
    memory.fill("1Gi")
    memory.press("Enter")

    second = until(lambda: mlt.get("halted") != first and mlt.get("halted")).wait()
    assert second.history == {"total": [10, 20, 30, 40]}
    expect(lab.main.get_by_label("Breadcrumb")).to_contain_text(second.name)
    lab.main.get_by_role("tab", name="Config").click()
    expect(lab.main.get_by_role("row", name="Resumed from")).to_contain_text(first.name)
