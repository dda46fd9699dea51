"""Provenance on the details page, in Compare and in the form of a clone."""

import hashlib

import pytest
from playwright.sync_api import expect
from support.files import write
from support.lab import button, picture

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

CODE = """\
import glob
rows = [open(path).read() for path in ["<b>train.csv", *glob.glob("images/*")]]
score = len(rows) * 2
"""


def test_details_compare_and_clone_show_what_a_run_was_made_from(shared_lab):
    lab = shared_lab
    for number in range(30):
        write(f"images/{number}.png", "")
    write("<b>train.csv", "1")
    first = mlt.tfjob(CODE, "nightly").wait()
    write("<b>train.csv", "22")
    second = mlt.tfjob(CODE.replace("* 2", "* 3"), "nightly").wait()

    lab.open().command("mltrain:open", name=first.name)
    lab.main.get_by_role("tab", name="Provenance").click()
    digest = hashlib.sha256(b"1").hexdigest()[:12]
    expect(lab.main.get_by_role("row", name="<b>train.csv")).to_contain_text(digest)
    expect(lab.main.get_by_role("row", name="images/")).to_contain_text("30 files")
    expect(lab.main.get_by_label("Code", exact=True)).to_contain_text("len(rows) * 2")
    expect(lab.main.get_by_role("row", name="cloudpickle")).to_be_visible()
    button(lab.main, "Clone").click()
    expect(lab.main.locator(".mlt-form .mlt-note")).to_contain_text("<b>train.csv has changed")
    picture(lab, "provenance")

    lab.command("mltrain:compare", names=[first.name, second.name])
    expect(lab.main.locator("tr[data-differs=true]")).to_contain_text(["<b>train.csv differs"])
    expect(lab.main.locator(".mlt-change[data-sign='+']")).to_have_text("+score = len(rows) * 3")
