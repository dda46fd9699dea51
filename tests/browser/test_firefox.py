"""The main journeys, in Firefox. They share one page."""

import os

import pytest
from support.files import write
from support.firefox import FIREFOX, NO_FIREFOX, firefox
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

LOAD = "%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt"
JOB = f"""%%tfjob fox
mlt.log(loss=1); print("first")
{gate("fox-goes-on")}mlt.log(loss=0.5); print("second")
{gate("never")}"""
SEARCH = """%%experiment foxes --minimize loss --param size=1..3 --algorithm grid
size = 1
for step in (1, 2): mlt.log(loss=abs(size - 2) + 1 / step)
print("size", size)"""
STEPS = ("%%step make\nx = 2", "%%step use\nprint('made', x); mlt.log_table([{'x': x}])")


@pytest.fixture(scope="module")
def fox(jupyter, tmp_path_factory):
    if not (FIREFOX or os.environ.get("CI")):
        pytest.skip(NO_FIREFOX)
    with firefox(jupyter, tmp_path_factory.mktemp("firefox")) as lab:
        yield lab


def test_a_live_job_and_the_panel(fox, jupyter):
    fox.run("job.ipynb", LOAD, JOB)
    until(lambda: fox.plotted(".mlt-card") == [1])
    write(jupyter.root / "fox-goes-on", "")
    until(lambda: fox.plotted(".mlt-card") == [2])
    fox.picture("firefox-job")
    fox.click(".mlt-card [role=tab]", "Logs")
    assert fox.find(".mlt-log", "second").text == "first\nsecond"
    fox.click(".mlt-card header button", "Stop")
    header = fox.find(".mlt-card header", "Stopped")
    assert fox.driver.get_active_element() == header

    name = mlt.get("fox").name
    fox.click("[role=tab][title^='Training jobs']")
    fox.find("#mltrain-panel [aria-label='Filter runs']").send_keys(name)
    until(lambda: fox.count("#mltrain-panel .mlt-run") == 1)
    fox.click("#mltrain-panel .mlt-run-name", "Stopped")
    fox.click("#mltrain-panel .mlt-run button", "Details")
    fox.find(".mlt-page [aria-label=Breadcrumb]", name)
    until(lambda: fox.plotted(".mlt-page") == [2])
    fox.picture("firefox-panel")


def test_a_search(fox):
    fox.run("search.ipynb", LOAD, SEARCH)
    fox.find(".mlt-card header", "Succeeded")
    fox.find("[aria-label='Best trial']", "0.5 in trial 2")
    until(lambda: fox.plotted(".mlt-card")[:3] == [2, 2, 2])
    fox.picture("firefox-search")
    fox.find("[aria-label='Filter trials']").send_keys("size>2")
    until(lambda: fox.count("[data-trial]") == 1)
    fox.click("[data-trial='3'] button")
    fox.click(".mlt-trial [role=tab]", "Logs")
    assert fox.find(".mlt-trial .mlt-log", "size").text == "size 3"


def test_a_pipeline(fox):
    fox.run("pipeline.ipynb", LOAD, *STEPS, "%pipeline den")
    fox.click("[data-node=use]", "Succeeded")
    assert fox.find(".mlt-panel .mlt-artifact td").text == "2"
    fox.picture("firefox-pipeline")
    fox.click(".mlt-panel [role=tab]", "Logs")
    assert fox.find(".mlt-panel .mlt-log", "made").text == "made 2"
