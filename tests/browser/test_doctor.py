"""The doctor in JupyterLab."""

import pytest
import yaml
from playwright.sync_api import expect
from support.appearance import check_appearance
from support.files import write
from support.lab import button, picture
from support.specs import (
    experiment,
    python,
    role,
    tfjob,
)

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


def test_the_panel_examines_the_set_up_a_run_and_a_file(jupyter, shared_lab):
    lab = shared_lab
    write(
        jupyter.root / "stuck.yaml",
        yaml.safe_dump(
            experiment(role(["a", "--batch_size=${trialParameters.size}"]), maxTrialCount=9)
        ),
    )
    run = mlt.apply(tfjob("ailing", Worker=role(python("exit('<b>bad batch</b>')"))))
    lab.open().command("filebrowser:go-to-path", path="/")
    lab.page.locator(".jp-DirListing-item", has_text="stuck.yaml").click(button="right")
    lab.page.get_by_text("Check as a Training Spec").click()
    error = lab.main.locator('[data-severity="error"]')
    expect(error).to_contain_text("9 trials")
    expect(error).to_contain_text("stuck.yaml, line ")
    expect(lab.main.get_by_label("Corrected spec")).to_contain_text("maxTrialCount: 3")
    check_appearance(lab.main, "doctor-spec")

    lab.show_panel()
    button(lab.panel, "Doctor").click()
    expect(lab.main.get_by_role("status")).to_have_text("The set-up: nothing is wrong.")
    picture(lab, "doctor-set-up")
    lab.panel.get_by_label("Filter runs").fill("")
    lab.act(run.name, "Diagnose")
    expect(error).to_contain_text("last line: <b>bad batch</b>")
    assert jupyter.call("GET", "doctor?path=../own/log")[0] == 404
