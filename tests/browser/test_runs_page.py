"""The table of runs, and Compare."""

import csv
import re
import shutil

import pytest
from playwright.sync_api import expect
from support.appearance import check_appearance
from support.copies import copy_run
from support.lab import Jupyter, button, picture, plotted
from support.waiting import until

import jupyter_mltrain as mlt
from jupyter_mltrain.views import table

pytestmark = pytest.mark.usefixtures("plain_python")

JOB = "efficientnet-v2-small-plant-disease"
TRAIN = """
import jupyter_mltrain as mlt
config = {"optimizer": {"name": "adamw", "lr": 0.001}, "batch_size": 64}
seed = 9007199254740993
python = "3.10"
release = "20240101.5"
floor = "-inf"
offset = "-0.5"
print(python, release, floor, offset)
for epoch in range(1, 6):
    loss = (1 + 300 * config["optimizer"]["lr"]) / epoch
    mlt.log(loss=loss, val_loss=loss + seed % 2 / 7)
"""


@pytest.fixture(scope="module")
def pair(plain_python):
    """Two runs that differ only inside `config`. The second is given a whole dict."""
    config = {"optimizer": {"name": "adamw", "lr": 0.01}, "batch_size": 64}
    first = mlt.tfjob(TRAIN, JOB, tag="baseline", description="=the first try", env={"A": "1"})
    second = mlt.tfjob(TRAIN, JOB, set={"config": config})
    return first.wait(), second.wait()


@pytest.fixture
def twelve(pair):
    copies = []
    for number in range(10):
        parameters = {**pair[0].parameters, "config.batch_size": 2**number}
        copies.append(copy_run(pair[0], f"{JOB}-c{number:03}", parameters=parameters, tags=[]))
    yield [*(run.name for run in pair), *(folder.name for folder in copies)]
    for folder in copies:
        shutil.rmtree(folder, ignore_errors=True)


def names_in(page):
    return page.locator("tbody th")


def test_runs_are_filtered_sorted_exported_tagged_and_deleted(shared_lab, pair, twelve):
    lab, (first, second) = shared_lab.open(), pair
    lab.show_panel()
    button(lab.panel, "Table of runs").click()
    page, rows = lab.main, names_in(lab.main)
    words = page.get_by_label("Filter the table")
    words.fill(f"job={JOB}")
    expect(rows).to_have_count(12)
    expect(page.locator(f'[data-run="{first.name}"]')).to_contain_text("9007199254740993")
    for text in ("3.10", "20240101.5"):
        expect(page.locator(f'[data-run="{first.name}"]').get_by_title(text)).to_have_text(text)
    check_appearance(page, "runs")

    heading = page.get_by_role("columnheader", name="config.batch_size")
    heading.get_by_role("button").click()
    expect(rows.first).to_have_text(f"{JOB}-c000")
    heading.get_by_role("button").click()
    expect(rows.first).to_have_text(f"{JOB}-c009")  # 512 is above 64, although as text it is not
    expect(heading).to_have_attribute("aria-sort", "descending")
    button(page, "Columns").click()
    page.get_by_role("checkbox", name="seed").uncheck()
    picture(lab, "runs-columns")
    page.get_by_role("checkbox", name="seed").press("Escape")
    expect(page.get_by_role("columnheader", name="seed")).to_have_count(0)

    words.fill(f"job={JOB} val_los<1")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean val_loss?")
    picture(lab, "runs-typo")
    words.fill(f"job={JOB} 0.001<config.optimizer.lr<0.1")
    expect(rows).to_have_text([second.name])
    words.fill(f"job={JOB}")
    expect(rows).to_have_count(12)
    page.get_by_label(f"Tick {second.name}").check()
    button(page, "baseline").click()
    expect(rows).to_have_text([first.name])
    expect(button(page, "Delete")).to_be_disabled()  # the ticked run is now hidden
    with lab.page.expect_download() as download:
        button(page, "Export CSV").click()
    (exported,) = csv.DictReader(download.value.path().read_text().splitlines())
    assert exported["seed"] == "9007199254740993"
    assert exported["description"] == "'=the first try"
    assert (exported["floor"], exported["offset"]) == ("-inf", "-0.5")
    assert table.csv_text([["-inf", "-0.5", "-1+1"]]) == "-inf,-0.5,'-1+1\r\n"  # the same rule
    assert float(exported["val_loss"]) == first.history["val_loss"][-1]

    words.fill(f"job={JOB} config.batch_size<8")
    expect(rows).to_have_count(3)
    rows.first.get_by_role("checkbox").click()
    rows.last.get_by_role("checkbox").click(modifiers=["Shift"])
    button(page.get_by_label("Ticked runs"), "Tag").click()
    page.get_by_role("textbox", name="Tags").fill("a=b")
    button(page, "Apply").click()
    expect(page.get_by_role("alert")).to_contain_text("“Tags” cannot be")
    picture(lab, "runs-tag")
    page.get_by_role("textbox", name="Tags").fill("#small, old")
    button(page, "Apply").click()
    expect(page.locator(".mlt-tag")).to_have_text(["small", "old"] * 3)
    assert mlt.get(f"{JOB}-c000").tags == ["small", "old"]

    button(page, "Delete").click()
    dialog = lab.page.get_by_role("dialog")
    expect(dialog.get_by_role("listitem")).to_have_count(3)
    picture(lab, "runs-delete")
    button(dialog, "Delete").click()
    expect(page).to_contain_text("Nothing matches")
    assert len(mlt.runs(JOB)) == 9
    expect(page.locator(":focus")).to_have_count(1)

    words.fill(f"job={JOB}")
    expect(rows).to_have_count(9)
    for run in pair:
        page.get_by_label(f"Tick {run.name}").check()
    button(page, "Compare").click()
    differing = lab.main.locator("tr[data-differs=true]")
    expect(differing).to_have_text(["config.optimizer.lr differs0.0010.01", "--env differsA=1–"])  # noqa: RUF001
    lab.main.get_by_label("Only differences").uncheck()
    expect(lab.main.get_by_role("row", name="release").locator("td")).to_have_text(
        ["20240101.5"] * 2
    )


def test_compare_draws_twelve_runs_and_survives_a_deleted_one(shared_lab, pair, twelve):
    lab = shared_lab.open()
    lab.command("mltrain:compare", names=twelve)
    page = lab.main
    lines = "data.filter(trace => trace.line.dash === 'solid').map(trace => trace.line.color)"
    until(lambda: len(set(plotted(page, lines))) == 12)
    expect(page.locator(".js-plotly-plot .legend")).to_have_count(0)  # it would cover the curves
    check_appearance(page, "compare-twelve")

    thirteenth = copy_run(pair[0], "thirteenth-abcd").name
    lab.command("mltrain:compare", names=[*twelve, thirteenth])
    looks = "data.map(({line, marker}) => [line.color, line.dash, marker.symbol].join())"
    until(lambda: len(set(plotted(page, looks))) == 26)
    picture(lab, "compare-thirteen")

    refusal = {"code": "damaged-run", "message": "It cannot be read.", "hint": ""}
    compared = f"**/{thirteenth}/compared*"
    lab.page.route(compared, lambda route: route.fulfill(status=409, json=refusal))
    lab.command("mltrain:compare", names=[twelve[0], thirteenth])
    expect(page.get_by_role("alert")).to_contain_text("It cannot be read.")
    expect(page).not_to_contain_text("Loading…")
    lab.page.unroute(compared)

    lab.command("mltrain:compare", names=twelve)
    mlt.get(twelve[5]).delete()
    expect(page).to_contain_text(f"{twelve[5]} has been deleted")
    expect(page.get_by_role("columnheader")).to_have_count(11)
    lab.open().command("mltrain:compare", names=twelve[4:7])
    expect(page.get_by_role("columnheader")).to_have_count(2)
    until(lambda: len(plotted(page, lines)) == 2)


def test_compare_has_a_searchs_best_trial_and_a_pipelines_steps(shared_lab, notebook):
    logs = "for step in range(3): mlt.log(loss=lr + step)"
    notebook.run("import jupyter_mltrain as mlt\nlr = 9")
    notebook.run(f"%%experiment tuning --minimize loss --param lr=1,2\n{logs}")
    notebook.run("lr = 5")
    notebook.run(f"%%step fit\n{logs}")
    notebook.run("%%step judge\nauc = 0.75")
    notebook.run("%pipeline staged")
    names = [mlt.get(job).wait().name for job in ("tuning", "staged")]

    shared_lab.open().command("mltrain:compare", names=names)
    page = shared_lab.main
    expect(page.get_by_role("row", name=re.compile("^lr"))).to_have_text("lr differs15")
    expect(page.get_by_role("row", name="auc")).to_contain_text("0.75")
    until(lambda: plotted(page, "data.map(trace => [...trace.y])") == [[1, 2, 3], [5, 6, 7]])
    expect(page).to_contain_text(f"{names[1]} › fit")  # noqa: RUF001
    assert "{" not in page.get_by_role("row", name="--param").inner_text()
    picture(shared_lab, "compare-kinds")


@pytest.mark.thorough
def test_five_thousand_runs_come_in_pages_and_can_all_be_deleted(window, own_home, tmp_path):
    source = mlt.tfjob(TRAIN, "many").wait()
    for number in range(4999):
        copy_run(source, f"many-{number:04}", parameters={"seed": number})
    with Jupyter(tmp_path) as server:
        lab = window(server).open()
        lab.command("mltrain:show-runs")
        page = lab.main
        expect(page).to_contain_text("1 to 100 of 5,000 runs")
        page.get_by_label("Filter the table").fill("seed<4000")
        button(page, "seed").click()
        expect(page).to_contain_text("1 to 100 of 4,000 runs")
        button(page, "Next").click()
        expect(names_in(page).first).to_have_text("many-0100")
        page.get_by_label("Tick all on this page").check()
        button(page, "Tick all 4,000").click()
        expect(page).to_contain_text("4,000 runs ticked")
        picture(lab, "runs-many")
        button(page, "Delete").click()
        button(lab.page.get_by_role("dialog"), "Delete").click()
        expect(page).to_contain_text("Nothing matches")
    assert len(mlt.runs()) == 1000
