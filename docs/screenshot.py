"""Takes the manual's pictures by running the tutorial in real JupyterLab: `make screenshot`."""

from __future__ import annotations

import io
import os
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Locator, expect
from support.commands import mltrain
from support.files import ROOT
from support.lab import Jupyter, Lab, chromium
from support.manual import examples

TALL = 1400  # so that a whole view is on the screen


def save(name: str, png: bytes) -> None:
    """Store a picture with 256 colours, which takes a third of the space."""
    picture = Image.open(io.BytesIO(png)).convert("RGB")
    small = picture.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(ROOT / f"docs/images/{name}.png", optimize=True)


def finished_view(lab: Lab, job: str, part: str) -> Locator:
    """Scroll to a job's view, and wait until it has drawn this part."""
    card: Locator = lab.page.locator(".mlt-card", has_text=f"{job}-").first
    card.evaluate("card => card.closest('.jp-Cell').scrollIntoView({block: 'start'})")
    expect(card.locator(part).first).to_be_visible()
    lab.page.wait_for_timeout(3000)  # plots settle after they have appeared
    return card


def main(folder: Path) -> None:
    cells = [example.code for example in examples(ROOT / "docs/tutorial.md")]
    with Jupyter(folder) as jupyter, chromium() as browser:
        lab = Lab(browser, jupyter, viewport={"width": 1240, "height": TALL})
        lab.open(jupyter.notebook("tutorial.ipynb", *cells))
        lab.show_panel()
        lab.run_all()
        expect(lab.row("release")).to_contain_text("Succeeded", timeout=900_000)
        lab.command("apputils:dismiss-notification")

        save("pipeline", finished_view(lab, "release", "svg").screenshot())
        save("search", finished_view(lab, "tune", ".js-plotly-plot").screenshot())
        lab.page.set_viewport_size({"width": 1240, "height": 800})
        finished_view(lab, "digits", ".js-plotly-plot")
        save("job", lab.page.screenshot())
    mltrain("clean")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["MLTRAIN_HOME"] = str(Path(temporary, "home"))
        os.environ["KUBECONFIG"] = str(Path(temporary, "no-kubeconfig"))
        main(Path(temporary))
