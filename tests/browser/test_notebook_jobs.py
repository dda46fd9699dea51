"""A whole notebook as the job, from the panel."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.files import write_notebook
from support.lab import button, picture

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


@pytest.mark.thorough
def test_the_panel_runs_the_open_notebook_from_a_form_and_opens_the_result(jupyter, lab):
    cells = ["print('rate', lr, label)", "assert lr < 0.5, '<b>too fast</b>'"]
    write_notebook(jupyter.root / "form.ipynb", *cells, parameters="lr = 0.1\nlabel = 'a b'")
    lab.open("form.ipynb").show_panel()
    button(lab.panel, "Run this notebook…").click()
    expect(lab.main.get_by_label("label")).to_have_value("a b")
    lab.main.get_by_label("lr").fill("0.9")
    lab.main.get_by_label("Workers").fill("many")
    button(lab.main, "Start").click()
    expect(lab.main).to_contain_text("--workers")
    picture(lab, "run-notebook-form")

    lab.main.get_by_label("Workers").fill("")
    button(lab.main, "Start").click()
    expect(lab.main).to_contain_text("<b>too fast</b>")
    lab.main.get_by_role("tab", name="Artifacts").click()
    expect(lab.main).to_contain_text("The last raised AssertionError")
    picture(lab, "run-notebook-artifact")
    button(lab.main, "Open a copy").click()
    expect(lab.page.locator(".jp-Notebook:visible")).to_contain_text("rate 0.9 a b")
    assert jupyter.call("GET", "notebook?path=../own/log")[0] == 404


def test_a_notebook_cannot_make_jupyter_trust_its_outputs(jupyter, lab):
    """Jupyter signs a notebook that is saved with all cells marked so, and runs its scripts."""
    script = "<b>shown</b><script>document.title = 'taken'</script>"
    path = write_notebook("claims.ipynb", f"display({{'text/html': {script!r}}}, raw=True)")
    run = mlt.tfjob(path).wait()
    # A job's code can write to its run's folder.
    stored = Path(run.artifacts[0].path)
    executed = json.loads(stored.read_text())
    executed["cells"][0]["metadata"]["trusted"] = True
    stored.write_text(json.dumps(executed))

    lab.open().command("mltrain:open", name=run.name)
    lab.main.get_by_role("tab", name="Artifacts").click()
    button(lab.main, "Open a copy").click()
    expect(lab.page.locator(".jp-OutputArea-output b")).to_have_text("shown")
    cells = "[...jupyterapp.shell.currentWidget.content.model.cells]"
    assert lab.page.evaluate(f"{cells}.map(cell => cell.trusted)") == [False]
    assert lab.page.title() != "taken"
