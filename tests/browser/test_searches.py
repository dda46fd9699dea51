"""A search in real JupyterLab, in a widget, in a saved notebook and in a report."""

import csv
import json
import os
import re
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect
from support.appearance import check_appearance, narrow
from support.commands import mltrain
from support.files import write
from support.lab import button, picture, plotted
from support.waiting import gate, until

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
lr, layers, optimizer, backbone = 0.1, 1, "adam", ""
assert lr < 0.3, "The loss exploded."
for epoch in range(1, 9):
    floor = (math.log10(lr) + 2) ** 2 / 4 + layers / 50 + (optimizer != "adam") / 10
    loss = floor + 1 / epoch
    mlt.log(val_loss=loss, loss=loss / 2, val_accuracy=1 / (1 + loss), top_5=1 - loss / 9)
mlt.log(tokens_per_second=123456.78 / layers + lr * 1e6)
print("trained with", optimizer, "on", backbone)
"""
BACKBONES = [f"timm/tf_efficientnet_v2_imagenet21k_ft_in1k_{size}" for size in ("small", "large")]
COUNT = 200 if os.environ.get("SCREENSHOTS") else 60  # more than a view is sent unasked
MIME_TYPE = "application/vnd.mltrain.run+json"


@pytest.fixture(scope="module")
def many():
    params = {"lr": "1e-4..1:log", "layers": "1..6", "optimizer": ["adam", "sgd", TEXT]}
    params["backbone"] = BACKBONES
    options = {"trials": COUNT, "parallel": 2, "algorithm": "random", "seed": 1}
    return mlt.experiment(MANY, "many", minimize="val_loss", params=params, **options).wait()


@pytest.fixture(scope="module")
def frame(many):
    return many.to_dataframe()


@pytest.fixture
def page(shared_lab, many):
    """The search's own page, once it has every row."""
    shared_lab.open().command("mltrain:open", name=many.name)
    expect_rows(shared_lab.main, COUNT)
    return shared_lab.main


def expect_rows(scope, count):
    table = scope.get_by_role("table", name="Trials")
    expect(table).to_have_attribute("aria-rowcount", str(count + 1))


def expect_trials(scope, wanted):
    """The table has these rows of a data frame, and no others."""
    assert len(wanted) > 0
    expect_rows(scope, len(wanted))
    until(lambda: set(numbers(scope)) <= set(wanted["trial"]))


def cell(scope, number, column):
    place = scope.locator(".mlt-trials th").all_inner_texts().index(column)
    return row(scope, number).locator("td").nth(place)


def show_plot(scope, name):
    scope.get_by_role("tab", name=name).click()


def rows(scope):
    return scope.locator("[data-trial]")


def row(scope, number):
    return scope.locator(f'[data-trial="{number}"]')


def numbers(scope):
    return rows(scope).evaluate_all("rows => rows.map(row => +row.dataset.trial)")


def exported(lab, scope):
    with lab.page.expect_download() as download:
        button(scope, "Export CSV").click()
    return list(csv.DictReader(Path(download.value.path()).read_text().splitlines(keepends=True)))


def check_export_of_one(lab, trial):
    lab.card.get_by_label("Filter trials").fill(f"trial={trial.number}")
    expect_rows(lab.card, 1)
    assert [line["name"] for line in exported(lab, lab.card)] == [trial.name]


def test_the_table_fills_while_the_cell_waits(shared_lab, jupyter):
    lab = shared_lab
    cell = f"%%experiment fill --minimize val_loss --param size=1..4 --algorithm grid{FILLING}"
    lab.open(jupyter.notebook("fill.ipynb", LOAD, cell, "print('chosen', size)")).show_panel()
    lab.run_all()

    expect(row(lab.card, 1)).to_contain_text("Running")
    until(lambda: plotted(lab.card) == [2])
    write(jupyter.root / "fill-1", "")
    expect(row(lab.card, 1)).to_contain_text("★")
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


def test_two_clicks_on_stop_stop_one_trial(shared_lab):
    code = f"size = 1\npython = ''\nprompt = ''\nprint(python, prompt)\n{gate('never')}loss = size"
    prompt = 'Say "é",\n' * 40
    params = {"size": "1..8", "python": ["3.10"], "prompt": [prompt]}
    options = {"params": params, "algorithm": "grid", "parallel": 3}
    run = mlt.experiment(code, "twice", minimize="loss", **options)
    shared_lab.open().command("mltrain:open", name=run.name)
    page, mouse = shared_lab.main, shared_lab.page.mouse
    expect(row(page, 3)).to_contain_text("Running")

    expect(cell(page, 1, "python")).to_have_text("3.10")
    page.get_by_label("Filter trials").fill("size=2")
    expect_rows(page, 1)
    assert [(line["size"], line["prompt"]) for line in exported(shared_lab, page)] == [
        ("2", prompt)
    ]
    page.get_by_label("Filter trials").fill("")

    server = "jupyterapp.shell.currentWidget.content.lab.server"
    page.evaluate(f"() => void ({server}.isOwn = () => false)")  # so Stop asks first
    button(page, "Stop trial 2").click()
    question = shared_lab.page.get_by_role("dialog")
    expect(question).to_contain_text("started elsewhere")
    page.evaluate(f"() => delete {server}.isOwn")
    button(question, "Cancel").last.click()
    expect(button(page, "Stop trial 2")).to_be_enabled()
    expect(row(page, 2)).not_to_contain_text("Stopping")

    box = button(page, "Stop trial 1").bounding_box()
    place = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    mouse.click(*place)
    expect(row(page, 1)).to_contain_text("Stopped")  # the second click comes at the worst time
    expect(row(page, 4)).to_contain_text("Running")
    expect(button(row(page, 1), "Trial 1")).to_be_focused()
    mouse.click(*place)
    mouse.move(0, 0)
    until(lambda: numbers(page) == [2, 3, 4, 1])
    expect(page.locator(".mlt-trial")).to_have_count(0)

    button(page, "Stop trial 3").press("Enter")
    until(lambda: numbers(page) == [2, 4, 5, 1, 3])
    expect(button(row(page, 3), "Trial 3")).to_be_focused()
    assert [trial.number for trial in run.trials if trial.status == "Stopped"] == [1, 3]

    taken = cell(page, 2, "Time")
    expect(taken).not_to_have_text(taken.inner_text())
    with narrow(page):
        page.locator(".mlt-trials").evaluate("frame => frame.scrollTo(1e4, 0)")
        for part in ("Trial 2", "Stop trial 2"):
            expect(row(page, 2).get_by_label(part, exact=True)).to_be_in_viewport(ratio=1)
    check_appearance(page, "search-running")

    page.get_by_role("button", name="Stop", exact=True).press("Enter")
    expect(page).to_contain_text("5 of 8 trials · 5 stopped")
    expect(page.get_by_role("button", name="Stop", exact=True)).to_have_count(0)
    assert page.evaluate("page => page.contains(document.activeElement)")


def test_the_table_sorts_and_the_curves_follow(shared_lab, page, many, frame):
    ranked = frame[frame["status"] == "Succeeded"].sort_values("val_loss")["trial"].tolist()
    assert numbers(page) == ranked[: len(numbers(page))]
    assert len(numbers(page)) < 40
    lines = plotted(page, "data.map(({name, line}) => [name, line.color, line.dash])")
    assert len({(colour, dash) for _, colour, dash in lines}) == len(lines) == 24
    colour = {name: colour for name, colour, _ in lines}[f"Trial {ranked[4]}"]
    swatch = row(page, ranked[4]).locator(".mlt-trial-line")
    expect(swatch).to_have_css("border-top-color", f"rgb{tuple(bytes.fromhex(colour[1:]))}")
    check_appearance(page, "search-curves")
    row(page, ranked[4]).hover()
    until(lambda: plotted(page, "data.at(-1).name") == f"Trial {ranked[4]}")
    assert plotted(page, "data.at(-1).line.color") == colour

    page.get_by_role("button", name="lr", exact=True).click()
    by_rate = frame.sort_values("lr")["trial"].tolist()
    until(lambda: numbers(page)[:5] == by_rate[:5])
    until(lambda: f"Trial {by_rate[0]}" in plotted(page, "data.map(trace => trace.name)"))
    for number in by_rate[:5]:
        size = frame.set_index("trial")["backbone"][number].split("_")[-1]
        expect(cell(page, number, "backbone")).to_have_text(re.compile(f"^timm.*…{size}$"))
    page.locator(".mlt-trials").evaluate("frame => frame.scrollTo(0, 1e6)")
    reason = cell(page, by_rate[-1], "Reason")
    expect(reason).to_have_text("AssertionError: The loss exploded.")
    assert page.locator("td").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")

    button(page, "Columns").click()
    page.get_by_role("checkbox", name="tokens_per_second").check()
    page.get_by_role("checkbox", name="backbone").uncheck()
    expect(button(page, "backbone")).to_have_count(0)
    button(page, "tokens_per_second").click()
    slowest = frame.loc[frame["tokens_per_second"].idxmin()]
    until(lambda: numbers(page)[0] == slowest["trial"])
    shown = cell(page, slowest["trial"], "tokens_per_second")
    expect(shown).to_have_text(f"{slowest['tokens_per_second']:.0f}")

    show_plot(page, "Best so far")
    until(lambda: plotted(page, "data[0].y.at(-1)") == many.best.value)
    picture(shared_lab, "search-best")
    show_plot(page, "Importance")
    expect(page.locator(".mlt-importance th").first).to_have_text("lr")
    lines = exported(shared_lab, page)
    assert (len(lines), {line["optimizer"] for line in lines}) == (COUNT, {"adam", "sgd", TEXT})

    best = page.get_by_role("group", name="Best trial").get_by_role("button").first
    best.press("Enter")
    page.locator(".mlt-trial").get_by_role("tab", name="Logs").press("Escape")
    expect(page.locator(".mlt-trial")).to_have_count(0)
    expect(row(page, many.best.number).get_by_role("button")).to_be_focused()
    best.press("Enter")
    picture(shared_lab, "search-trial")
    button(page.locator(".mlt-trial"), "Details").click()
    expect(page.get_by_label("Breadcrumb")).to_contain_text(f"{many.name}›{many.best.name}")  # noqa: RUF001
    assert shared_lab.page.title() != "1"


def test_the_filter_gives_the_right_rows_or_says_what_is_wrong(shared_lab, page, many, frame):
    words = page.get_by_label("Filter trials")
    worst = frame.loc[frame["val_loss"].idxmax()]
    is_adam = frame["optimizer"] == "adam"
    cases = {
        "val_loss<0.6, adam": (frame["val_loss"] < 0.6) & is_adam,
        "tokens_per_second>60000": frame["tokens_per_second"] > 60000,  # which has no column
        "0.001<lr<0.01": frame["lr"].between(0.001, 0.01),
        f"name = {many.name}-{worst['trial']}": frame["trial"] == worst["trial"],  # it was fetched
        "failed": frame["status"] == "Failed",
    }
    for text, is_wanted in cases.items():
        words.fill(text)
        expect_trials(page, frame[is_wanted])
    failed = frame[cases["failed"]]
    expect(rows(page).first.get_by_text("The loss exploded.")).to_be_in_viewport(ratio=1)
    assert {int(line["trial"]) for line in exported(shared_lab, page)} == set(failed["trial"])

    words.fill("")
    best = frame.set_index("trial").loc[many.best.number]
    for column in ("val_loss", "lr", "backbone", "val_accuracy"):
        copied = cell(page, many.best.number, column).inner_text()
        for text in (copied, f"{column}={copied}"):
            words.fill(text)
            expect_trials(page, frame[frame[column] == best[column]])

    problems = {
        "val_loss<0,3": "0,3 has a comma. Write a number with a point",
        "val_los<0.3": "There is no column val_los. The columns are: trial, name, status, val_loss",
        "val_loss<1 adamm": "Nothing matches adamm.",
        "adam sgd": "No trial meets all these conditions at once.",
    }
    for text, problem in problems.items():
        words.fill(text)
        expect(page.locator(".mlt-trials").get_by_role("status")).to_contain_text(problem)
    picture(shared_lab, "search-bad-filter")


def brush(page, axis, start, end):
    """Drag along an axis, from the height of one of its labels to that of another."""
    along = page.locator(f'[data-axis="{axis}"]')
    along.scroll_into_view_if_needed()
    x = along.locator(".mlt-grip").bounding_box()["x"] + 14
    low, high = (along.get_by_text(text, exact=True).bounding_box() for text in (start, end))
    page.page.mouse.move(x, low["y"] + low["height"])
    page.page.mouse.down()
    page.page.mouse.move(x, high["y"], steps=3)
    page.page.mouse.up()


def test_brushes_filter_the_table_and_a_scatter_follows(shared_lab, page, frame):
    show_plot(page, "Parallel coordinates")
    ticks = page.locator('[data-axis="lr"] text')
    expect(ticks).to_have_text(["lr", "0.0001", "0.001", "0.01", "0.1", "1"])
    sizes = page.locator('[data-axis="backbone"] text')
    expect(sizes).to_have_text(["backbone", re.compile("…small$"), re.compile("…large$")])

    brush(page, "lr", "0.001", "0.01")
    low, high = map(float, re.findall(r"[\d.]+", button(page, "lr:").inner_text()))
    assert 0.0005 < low < 0.001 < 0.01 < high < 0.02
    wanted = frame[frame["lr"].between(low, high)]
    expect_trials(page, wanted)
    brush(page, "optimizer", "adam", "sgd")
    wanted = wanted[wanted["optimizer"] != TEXT]
    expect_trials(page, wanted)
    expect(page.locator(".mlt-parallel polyline")).to_have_count(len(wanted))
    check_appearance(page, "search-parallel")

    show_plot(page, "Scatter")
    points = "data[0].x.map((x, index) => [x, plot.data[0].y[index]])"
    assert sorted(plotted(page, points)) == sorted(wanted[["lr", "val_loss"]].to_numpy().tolist())
    assert plotted(page, "layout.xaxis.type") == "log"
    button(page, "lr:").click()
    expect_trials(page, frame[frame["optimizer"] != TEXT])
    picture(shared_lab, "search-scatter-numbers")
    page.get_by_label("X axis").select_option("backbone")
    page.get_by_label("Y axis").select_option("val_accuracy")
    expect(page.locator(".xtick")).to_have_text([re.compile("…small$"), re.compile("…large$")])
    assert max(plotted(page, "data[0].y")) == frame["val_accuracy"].max()
    check_appearance(page, "search-scatter")

    show_plot(page, "Parallel coordinates")
    page.locator('[data-axis="optimizer"] .mlt-grip').click()
    expect_rows(page, COUNT)
    button(page, "Fill the page").click()
    picture(shared_lab, "search-full-page")
    assert page.locator(".mlt-trials").bounding_box()["width"] > 1300


def test_a_saved_search_has_true_figures_or_says_what_it_lacks(shared_lab, jupyter, many, frame):
    _, saved = jupyter.call("GET", f"runs/{many.name}/output")
    assert len(json.dumps(saved, indent=3)) < 100_000
    view = saved[MIME_TYPE] | {"name": "gone-abcd"}
    # The first release saved the 30 leading rows, with only their cells.
    leading = sorted(view["search"]["rows"], key=lambda row: row["value"] or 1e9)[:30]
    cells = [{key: row[key] for key in row.keys() - {"fields", "text"}} for row in leading]
    old_view = view | {"search": view["search"] | {"rows": cells}}
    path = jupyter.root / jupyter.notebook("saved.ipynb", "")
    notebook = nbformat.read(path, 4)
    notebook.cells[0].outputs = [
        nbformat.v4.new_output("display_data", {MIME_TYPE: each}) for each in (view, old_view)
    ]
    nbformat.write(notebook, path)
    shared_lab.open(path.name)
    new, old = shared_lab.card.nth(0), shared_lab.card.nth(1)
    expect(new).to_contain_text("Saved view")
    check_appearance(new, "search-saved")

    show_plot(new, "Best so far")
    succeeded = frame[frame["status"] == "Succeeded"].sort_values("trial")
    until(
        lambda: plotted(new, "data[0].y")[:-1] == succeeded["val_loss"].cummin().unique().tolist()
    )
    new.get_by_label("Filter trials").fill("failed")
    failed = frame[frame["status"] == "Failed"]
    expect_trials(new, failed)
    expect(new.locator("[data-count]")).to_contain_text(f"{len(failed)} of ")
    assert len(exported(shared_lab, new)) == len(failed)
    expect(new).to_contain_text("long values are cut")

    old.get_by_label("Filter trials").fill("failed")
    expect(old.locator("[data-count]")).to_have_text("0 of 30 saved trials")
    expect(old).to_contain_text(f"The notebook has saved 30 of the {COUNT} trials")


@pytest.mark.thorough
def test_a_widget_shows_it_without_the_extension(plain_lab, jupyter, many):
    lab = plain_lab.open(jupyter.notebook("a.ipynb", LOAD, "mlt.get('many').widget()"))
    lab.run_all()

    expect_rows(lab.card, COUNT)
    button(lab.card, "Best parameters as code").click()
    expect(lab.card.locator("pre")).to_contain_text(f"lr = {many.best.params['lr']!r}")
    row(lab.card, many.best.number).click()
    expect(lab.card.locator(".mlt-trial .mlt-tile")).to_contain_text("Succeeded")
    assert len(exported(lab, lab.card)) == COUNT
    check_export_of_one(lab, many.best)


def test_a_report_has_every_row_and_the_leading_trials(window, jupyter, many):
    lab = window(jupyter, color_scheme="dark")
    mltrain("report", many.name, "-o", "many.html")
    lab.page.goto(Path("many.html").absolute().as_uri())

    expect_rows(lab.card, COUNT)
    assert len(exported(lab, lab.card)) == COUNT
    row(lab.card, many.best.number).click()
    lab.card.get_by_role("tab", name="Logs").click()
    expect(lab.card).to_contain_text(f"trained with {many.best.params['optimizer']}")
    check_export_of_one(lab, many.best)

    lab.page.set_content(many._repr_html_())
    expect(lab.page.locator("img")).to_have_count(3)
    picture(lab, "search-static")
