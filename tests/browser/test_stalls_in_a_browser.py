"""A tile shows what its replica uses, and leads to its stacks."""

import pytest
from playwright.sync_api import expect
from support.appearance import check_appearance
from support.lab import button
from support.waiting import gate

pytestmark = pytest.mark.usefixtures("plain_python")


def test_a_tile_shows_usage_and_stacks_and_the_view_says_how_to_attach(shared_lab, jupyter):
    lab = shared_lab
    cell = (
        "%%tfjob hang --workers 2 --cpu 1 --memory 1Gi --stall-after 1s --out answer\n"
        "data = bytearray(b'x') * ((890 << 20) * mlt.replica().index)\n"
        f"{gate()}answer = 42"
    )
    first = "%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt"
    lab.open(jupyter.notebook("hang.ipynb", first, cell)).run_all()
    tile = lab.card.locator(".mlt-tile-frame", has_text="worker-1")

    expect(tile).to_contain_text("of 1 core")
    expect(tile).to_contain_text("MiB of 1 GiB")
    expect(tile.locator('[data-warns="true"]')).to_have_count(1)
    expect(lab.card).to_contain_text("worker-0 and worker-1 wait at Cell In[2], line 3")
    button(tile, "Stacks").click()
    expect(lab.card.get_by_label("Stacks of worker-1")).to_contain_text("line 3, in <module>")

    check_appearance(lab.card, "stall")

    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    (jupyter.root / "go").touch()
    expect(lab.card).to_contain_text("%mltrain attach hang-")
    expect(tile).to_contain_text("Peak memory")
    expect(lab.card).not_to_contain_text("Stacks")
    expect(lab.card).not_to_contain_text("[stalled]")
