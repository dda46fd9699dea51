"""A search in real JupyterLab, in a widget and in a report."""

import csv
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.commands import mltrain
from support.files import write
from support.lab import Jupyter, button, picture, plotted
from support.waiting import until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

TEXT = '<img src="http://elsewhere.invalid/x" onerror="document.title=1">'
LOAD = "%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt"
# Each trial logs two points, and a third when the test makes its file.
FILLING = """
import os, time, jupyter_mltrain as mlt
size = 1
for step in (1, 2, 3):
    while step == 3 and not os.path.exists(f"fill-{size}"): time.sleep(0.02)
    mlt.log(val_loss=abs(size - 3) + 1 / step); print("size", size, "step", step)
"""
MANY = """
import math, jupyter_mltrain as mlt
lr, layers, optimizer = 0.1, 1, "adam"
assert lr < 0.8, "The loss exploded."
for epoch in range(1, 9):
    floor = (math.log10(lr) + 2) ** 2 / 4 + layers / 50 + (optimizer != "adam") / 10
    mlt.log(val_loss=floor + 1 / epoch)
print("trained with", optimizer)
"""


@pytest.fixture(scope="module")
def many():
    params = {"lr": "1e-4..1:log", "layers": "1..6", "optimizer": ["adam", "sgd", TEXT]}
    options = {"trials": 150, "parallel": 2, "algorithm": "random", "seed": 1}
    return mlt.experiment(MANY, "many", minimize="val_loss", params=params, **options).wait()


def rows(scope):
    return scope.locator("[data-trial]")


def row(scope, number):
    return scope.locator(f'[data-trial="{number}"]')


def numbers(scope):
    return rows(scope).evaluate_all("rows => rows.map(row => +row.dataset.trial)")


def exported(lab, scope):
    with lab.page.expect_download() as download:
        button(scope, "Export CSV").click()
    return list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))


def test_the_table_fills_while_the_cell_waits(lab, jupyter):
    cell = f"%%experiment fill --minimize val_loss --param size=1..4 --algorithm grid{FILLING}"
    lab.open(jupyter.notebook("fill.ipynb", LOAD, cell, "print('chosen', size)")).show_panel()
    lab.run_all()

    expect(row(lab.card, 1)).to_contain_text("Running")
    until(lambda: plotted(lab.card) == [2])
    write(jupyter.root / "fill-1", "")
    expect(row(lab.card, 1)).to_contain_text("★ best")
    expect(lab.row("fill")).to_contain_text("1 of 4 trials · val_loss 2.333")
    button(lab.card, "Stop trial 2").click()
    expect(row(lab.card, 2)).to_contain_text("Stopped")

    row(lab.card, 3).click()
    opened = lab.card.get_by_role("region", name="Trial 3")
    opened.get_by_role("tab", name="Logs").click()
    expect(opened).to_contain_text("size 3 step 2")
    picture(lab, "search-live")
    write(jupyter.root / "fill-3", "")
    expect(opened).to_contain_text("size 3 step 3")
    button(opened, "Close").click()
    write(jupyter.root / "fill-4", "")

    expect(lab.page.get_by_text("chosen 3")).to_be_attached()
    until(lambda: numbers(lab.card) == [3, 4, 1, 2])
    expect(lab.card.get_by_role("group", name="Best trial")).to_contain_text("0.3333 in trial 3")
    button(lab.card, "Insert best parameters").click()
    cells = "jupyterapp.shell.currentWidget.content.model.cells"
    lab.page.wait_for_function(f"{cells}.get(2).sharedModel.getSource() === 'size = 3'")


def test_the_table_sorts_and_filters_and_the_plots_follow(window, jupyter, many):
    lab = window(jupyter).open()
    lab.command("mltrain:open", name=many.name)
    page = lab.main
    frame = many.to_dataframe()
    ranked = frame[frame["status"] == "Succeeded"].sort_values("val_loss")["trial"].tolist()

    expect(page.get_by_role("table", name="Trials")).to_have_attribute("aria-rowcount", "151")
    assert numbers(page) == ranked[: len(numbers(page))]
    assert len(numbers(page)) < 40
    row(page, ranked[4]).hover()
    until(lambda: plotted(page, "data.at(-1).name") == f"Trial {ranked[4]}")
    picture(lab, "search-curves")

    page.get_by_role("button", name="lr", exact=True).click()
    by_rate = frame.sort_values("lr")["trial"].tolist()
    until(lambda: numbers(page)[:5] == by_rate[:5])
    until(lambda: f"Trial {by_rate[0]}" in plotted(page, "data.map(trace => trace.name)"))
    page.locator(".mlt-trials").evaluate("frame => frame.scrollTo(0, 1e6)")
    expect(row(page, by_rate[-1])).to_contain_text("The loss exploded")

    page.get_by_label("Filter trials").fill(f"name = {many.name}-{ranked[-1]}")
    until(lambda: numbers(page) == [ranked[-1]])  # a row that had to be fetched
    page.get_by_label("Filter trials").fill("val_loss<0,3")
    expect(page.get_by_text("Write a number with a point")).to_be_visible()
    picture(lab, "search-bad-filter")
    page.get_by_label("Filter trials").fill("0 < layers <= 2, sgd")
    wanted = frame[(frame["layers"] <= 2) & (frame["optimizer"] == "sgd")]
    until(lambda: sorted(numbers(page)) == wanted["trial"].tolist())
    page.get_by_role("tab", name="Parallel coordinates").click()
    expect(page.locator("polyline")).to_have_count((wanted["status"] == "Succeeded").sum().item())
    page.get_by_label("Filter trials").fill("")
    picture(lab, "search-parallel")
    page.get_by_role("tab", name="Best so far").click()
    until(lambda: plotted(page, "data[0].y.at(-1)") == many.best.value)
    picture(lab, "search-best")
    page.get_by_role("tab", name="Importance").click()
    expect(page.locator(".mlt-importance th").first).to_have_text("lr")
    assert {line["optimizer"] for line in exported(lab, page)} == {"adam", "sgd", TEXT}

    page.get_by_role("group", name="Best trial").get_by_role("button").first.press("Enter")
    picture(lab, "search-trial")
    button(page.locator(".mlt-trial"), "Details").click()
    expect(lab.main.get_by_label("Breadcrumb")).to_contain_text(f"{many.name}›{many.best.name}")  # noqa: RUF001
    assert lab.page.title() != "1"


@pytest.mark.thorough
def test_a_widget_shows_it_without_the_extension(window, tmp_path, many):
    with Jupyter(tmp_path, disabled=["jupyter-mltrain"]) as plain:
        lab = window(plain).open(
            plain.notebook("a.ipynb", LOAD, "mlt.get('many').widget()", "mlt.get('many')")
        )
        lab.run_all()

        expect(lab.card.get_by_role("table", name="Trials")).to_have_attribute(
            "aria-rowcount", "151"
        )
        button(lab.card, "Best parameters as code").click()
        expect(lab.card.locator("pre")).to_contain_text(f"lr = {many.best.params['lr']!r}")
        row(lab.card, many.best.number).click()
        expect(lab.card.locator(".mlt-trial .mlt-tile")).to_contain_text("Succeeded")
        assert len(exported(lab, lab.card)) == 150
        static = lab.page.locator(".mltrain-run")
        expect(static.locator("img")).to_have_count(3)
        static.scroll_into_view_if_needed()
        picture(lab, "search-static")


def test_a_report_has_every_row_and_the_leading_trials(window, jupyter, many):
    lab = window(jupyter, color_scheme="dark")
    mltrain("report", many.name, "-o", "many.html")
    lab.page.goto(Path("many.html").absolute().as_uri())

    expect(lab.card.get_by_role("table", name="Trials")).to_have_attribute("aria-rowcount", "151")
    assert len(exported(lab, lab.card)) == 150
    row(lab.card, many.best.number).click()
    lab.card.get_by_role("tab", name="Logs").click()
    expect(lab.card).to_contain_text("trained with adam")
