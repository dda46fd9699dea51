"""A whole notebook as the job, from the panel."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.appearance import check_appearance
from support.files import write_notebook
from support.lab import button, picture
from support.waiting import until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


def set_parameters(lab, path, source):
    """Edit the first cell of an open notebook, and leave it unsaved."""
    lab.page.evaluate(
        """([path, source]) => [...jupyterapp.shell.widgets("main")]
            .find(widget => widget.context?.path === path)
            .content.model.cells.get(0).sharedModel.setSource(source)""",
        [path, source],
    )


def rename(lab, old, new):
    lab.page.evaluate("paths => jupyterapp.serviceManager.contents.rename(...paths)", [old, new])


def bring_to_front(lab, path):
    lab.command("docmanager:open", path=path, kernel={"shouldStart": False})
    lab.page.wait_for_function("p => jupyterapp.shell.currentWidget?.context?.path == p", arg=path)


def test_the_form_runs_the_notebook_that_is_on_screen(jupyter, shared_lab):
    inner = "import jupyter_mltrain as mlt\nmlt.tfjob('x = 1', 'inner').wait()"
    cells = ["print('rate', lr, label)", inner, "assert lr < 0.5, '<b>too fast</b>'"]
    write_notebook(jupyter.root / "form.ipynb", *cells, parameters="lr = 0.1\nlabel = 'a b'")
    lab = shared_lab.open("form.ipynb")
    lab.show_panel()
    button(lab.panel, "Run this notebook…").click()
    expect(lab.main.get_by_label("label")).to_have_value("a b")
    lab.main.get_by_label("lr").fill("0.9")
    lab.main.get_by_label("Workers").fill("many")
    button(lab.main, "Start").click()
    expect(lab.main.get_by_role("alert")).to_contain_text("“Workers” cannot be 'many'")
    check_appearance(lab.main, "run-notebook")

    lab.main.get_by_label("Workers").fill("")
    set_parameters(lab, "form.ipynb", "lr = (")
    expect(lab.main.get_by_role("alert").first).to_contain_text("code cell 1")
    set_parameters(lab, "form.ipynb", "lr = 0.2\nlabel = 'edited'\nprint('new code')")
    expect(lab.main.get_by_label("label")).to_have_value("edited")
    expect(lab.main.get_by_label("lr")).to_have_value("0.9")
    button(lab.main, "Start").click()
    expect(lab.main).to_contain_text("<b>too fast</b>")
    assert "new code\nrate 0.9 edited" in mlt.get("form").logs()
    assert jupyter.call("GET", f"runs/{mlt.get('inner').name}/notebook")[1] == {
        "path": "form.ipynb"
    }
    lab.main.get_by_role("tab", name="Artifacts").click()
    expect(lab.main).to_contain_text("The last raised AssertionError")
    button(lab.main, "Open a copy").click()
    expect(lab.page.locator(".jp-Notebook:visible")).to_contain_text("rate 0.9 edited")
    assert jupyter.call("GET", "notebook?path=../own/log")[0] == 404


def test_notebooks_of_one_name_have_a_form_each_which_notices_a_changed_file(jupyter, shared_lab):
    lab = shared_lab.open()
    for folder in ("cats", "dogs"):
        (jupyter.root / folder).mkdir()
        write_notebook(jupyter.root / folder / "train.ipynb", "1", parameters=f"kind = {folder!r}")
        lab.command("filebrowser:go-to-path", path=folder)
        expect(lab.page.locator(".jp-BreadCrumbs")).to_contain_text(folder)
        lab.page.locator(".jp-DirListing-item", has_text="train.ipynb").click(button="right")
        lab.page.get_by_text("Run as a Job…").click()
        expect(lab.main.get_by_label("kind")).to_have_value(folder)
    lab.command("filebrowser:go-to-path", path="/")
    lab.page.get_by_role("tab", name="Run train.ipynb (cats)").click()
    expect(lab.main.get_by_label("kind")).to_have_value("cats")

    write_notebook(jupyter.root / "cats/train.ipynb", "1", parameters="kind = 'lions'")
    button(lab.main, "Start").click()
    expect(lab.main.get_by_role("alert")).to_contain_text("nothing has started")
    expect(lab.main.get_by_label("kind")).to_have_value("lions")


def test_a_runs_notebook_is_found_after_a_rename(jupyter, shared_lab):
    cells = ["%load_ext jupyter_mltrain", "%%tfjob before-moving\nx = 1"]
    lab = shared_lab.open(jupyter.notebook("Untitled.ipynb", *cells))
    lab.run_all()
    expect(lab.card.locator("header")).to_contain_text("Succeeded")
    before = mlt.get("before-moving")
    lab.command("mltrain:run-notebook")
    expect(lab.main.get_by_role("heading")).to_have_text("Run Untitled.ipynb")
    rename(lab, "Untitled.ipynb", "named.ipynb")
    expect(lab.page.get_by_role("tab", name="Run named.ipynb")).to_be_visible()
    jupyter.notebook("Untitled.ipynb", "'another notebook'")
    for path in ("Untitled.ipynb", "named.ipynb"):
        bring_to_front(lab, path)
        lab.command("mltrain:run-notebook")
        expect(lab.main.get_by_role("heading")).to_have_text(f"Run {path}")
    expect(lab.page.get_by_role("tab", name="Run named.ipynb")).to_have_count(1)
    bring_to_front(lab, "named.ipynb")
    until(lambda: jupyter.call("GET", f"runs/{before.name}/notebook")[1] == {"path": "named.ipynb"})
    lab.run_all()  # its kernel still knows the old name
    after = until(lambda: mlt.get("before-moving") != before and mlt.get("before-moving")).wait()

    for run in (before, after):
        lab.open().command("mltrain:show-panel", filter=run.name)
        lab.act(run.name, "Open its notebook")
        lab.page.wait_for_function("jupyterapp.shell.currentWidget?.context?.path == 'named.ipynb'")
    lab.open().show_panel()
    (jupyter.root / "named.ipynb").rename(jupyter.root / "in-a-terminal.ipynb")
    lab.act(after.name, "Open its notebook")
    dialog = lab.page.get_by_role("dialog")
    expect(dialog).to_contain_text("named.ipynb has been moved, renamed or deleted")
    picture(lab, "notebook-moved")
    button(dialog, "Close").last.click()
    lab.command("mltrain:show-panel", filter="")


def test_a_notebook_cannot_make_jupyter_trust_its_outputs(jupyter, shared_lab):
    """Jupyter signs a notebook that is saved with all cells marked so, and runs its scripts."""
    script = "<b>shown</b><script>document.title = 'taken'</script>"
    path = write_notebook("claims.ipynb", f"display({{'text/html': {script!r}}}, raw=True)")
    run = mlt.tfjob(path).wait()
    # A job's code can write to its run's folder.
    stored = Path(run.artifacts[0].path)
    executed = json.loads(stored.read_text())
    executed["cells"][0]["metadata"]["trusted"] = True
    stored.write_text(json.dumps(executed))

    lab = shared_lab.open()
    lab.command("mltrain:open", name=run.name)
    lab.main.get_by_role("tab", name="Artifacts").click()
    button(lab.main, "Open a copy").click()
    expect(lab.page.locator(".jp-OutputArea-output b")).to_have_text("shown")
    cells = "[...jupyterapp.shell.currentWidget.content.model.cells]"
    assert lab.page.evaluate(f"{cells}.map(cell => cell.trusted)") == [False]
    assert lab.page.title() != "taken"
