"""In JupyterLab and Notebook 7, a pipeline has the steps that are on screen."""

import pytest
from playwright.sync_api import expect
from support.lab import button, picture
from support.waiting import gate

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

LOAD = "%load_ext jupyter_mltrain"
TEN, DOUBLE, TWO = "%%step ten\nv = 10", "%%step double\nv = v * 2", "%%step two\nv = v + 2"
HUNDRED, LAST = "%%step hundred\nv = v + 100", "%%step last\nresult = v"
PIPELINE = "%pipeline table --as run\nprint(f'{run.name} gives {result}.')"
NOTEBOOK = "jupyterapp.shell.currentWidget.content"


class Editor:
    """Edits a notebook with the application's own commands."""

    def __init__(self, lab, name, app="lab"):
        lab.open(lab.jupyter.notebook(name, LOAD, TEN, DOUBLE, TWO, LAST, PIPELINE), app)
        self.lab, self.name = lab, name
        self.run = None

    def do(self, command, on):
        """Carry out a command on the cell that has this text."""
        select = f"""text => {{
            const texts = [...{NOTEBOOK}.model.cells].map(cell => cell.sharedModel.getSource());
            {NOTEBOOK}.deselectAll();
            {NOTEBOOK}.activeCellIndex = texts.indexOf(text);
            return texts.includes(text);
        }}"""
        assert self.lab.page.evaluate(select, on)
        if command:
            execute = "name => jupyterapp.commands.execute(`notebook:${name}`).then(() => null)"
            self.lab.page.evaluate(execute, command)

    def type(self, text):
        self.lab.page.evaluate(
            f"text => {NOTEBOOK}.activeCell.model.sharedModel.setSource(text)", text
        )

    def rewrite(self, old, new):
        self.do(None, on=old)
        self.type(new)

    def result(self, command="run-cell"):
        """Run `%pipeline`, and return its result and the codes of its findings."""
        self.do(command, on=PIPELINE)
        self.run = mlt.get("table")
        line = self.lab.page.get_by_text(f"{self.run.name} gives").inner_text()
        return int(line.split()[-1].rstrip(".")), [finding.code for finding in self.run.findings]


def test_the_steps_follow_the_cells(shared_lab):
    lab = shared_lab
    editor = Editor(lab, "table.ipynb")
    assert editor.result("run-all-cells") == (22, [])

    editor.do("move-cell-up", on=TWO)
    assert editor.result() == editor.result("run-all-cells") == (24, [])
    editor.do("move-cell-down", on=TWO)

    editor.do("insert-cell-above", on=LAST)
    editor.type(HUNDRED)
    assert editor.result() == (22, ["step-left-out"])
    editor.do("run-cell", on=HUNDRED)
    assert editor.result() == (122, [])

    editor.do("delete-cell", on=DOUBLE)
    assert editor.result() == (112, [])
    editor.do("undo-cell-action", on=TEN)
    assert editor.result() == editor.result("run-all-cells") == (122, [])

    editor.rewrite(HUNDRED, "# " + HUNDRED.replace("\n", "\n# "))
    assert editor.result() == (22, [])
    editor.do("change-cell-to-raw", on=TWO)
    assert editor.result() == (20, [])
    editor.do("delete-cell", on=DOUBLE)
    lab.save()
    lab.page.reload()
    lab.wait_until_ready(editor.name)
    assert editor.result() == editor.result("run-all-cells") == (10, [])

    editor.rewrite(TEN, f"{TEN}0")
    assert editor.result() == (10, ["step-differs"])
    expect(lab.card).to_contain_text("For ten, the cell on screen differs")
    picture(lab, "step-differs")
    editor.do("run-cell", on=f"{TEN}0")
    assert editor.result() == (100, [])

    editor.do("insert-cell-below", on=PIPELINE)
    editor.type("%%step below\nresult = 0")
    editor.do("run-cell", on="%%step below\nresult = 0")
    assert editor.result() == (100, ["step-left-out"])


def test_notebook_7_sends_its_cells_too(lab):
    editor = Editor(lab, "seven.ipynb", app="notebook")
    assert editor.result("run-all-cells") == (22, [])

    editor.do("move-cell-up", on=TWO)
    editor.rewrite(TEN, f"{TEN}0")
    assert editor.result() == (24, ["step-differs"])


@pytest.mark.thorough
def test_the_panel_shows_metrics_and_stops_a_step_with_all_its_items(shared_lab):
    lab = shared_lab
    code = f"import jupyter_mltrain as mlt\nmlt.log(auc=0.75)\n{gate()}"
    run = mlt.pipeline([mlt.step(code, "each", for_each="n=range(3)", parallel=2)], "items")
    lab.open().command("mltrain:open", name=run.name)
    expect(lab.main.get_by_role("group", name="Metrics of the steps")).to_have_text("auc 0.75")
    lab.main.locator('[data-node="each"]').click()
    picture(lab, "pipeline-metrics")
    button(lab.main.locator(".mlt-panel"), "Stop").click()

    expect(lab.main.locator('[data-node="each"]')).to_contain_text("Stopped")
    assert [item.status for item in run.steps["each"].items] == ["Stopped"] * 3
