"""Checks how a view looks: in both themes, wide and narrow, and to axe-core."""

import contextlib
import os
import time
from pathlib import Path

from support.files import ROOT
from support.waiting import until

NARROW = 480
THEMES = ("light", "dark")

_SHRINKING_SECONDS = 20  # plots follow a change of size a moment later
_AXE = ROOT / "labextension/node_modules/axe-core/axe.min.js"
# These rules judge a whole page, which is Jupyter's.
_RUN_AXE = """async element => {
  const off = { enabled: false };
  const rules = { region: off, "landmark-unique": off, "heading-order": off };
  const { violations } = await axe.run(element, { rules, iframes: false, preload: false,
                                                  resultTypes: ["violations"] });
  return violations.flatMap(({ id, nodes }) =>
    nodes.slice(0, 4).map(node => `${id}: ${node.html.slice(0, 200)}\\n${node.failureSummary}`));
}"""
# Lab's own command takes seconds, and stores the theme for every later test.
_SET_THEME = """async theme => {
  const link = document.querySelector("link[href*='/api/themes/']");
  if (!link) return;
  const href = link.href.replace(/theme-(light|dark)/, `theme-${theme}`);
  if (href === link.href) return;
  const next = Object.assign(link.cloneNode(), { href });
  await new Promise(loaded => { next.onload = loaded; link.after(next); });
  link.remove();
  document.body.dataset.jpThemeLight = theme === "light";
  document.body.dataset.jpThemeName = theme === "light" ? "JupyterLab Light" : "JupyterLab Dark";
}"""
# What is inside a box that scrolls or clips is not judged, but that box is.
_STICKING_OUT = """view => {
  const limit = Math.min(view.getBoundingClientRect().right, innerWidth) + 1;
  const look = element => {
    if (element.getBoundingClientRect().right > limit) return [element.outerHTML.slice(0, 200)];
    const clips = element !== view && getComputedStyle(element).overflowX !== "visible";
    return clips ? [] : [...element.children].flatMap(look);
  };
  return look(view);
}"""
_SETTLE = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def check_appearance(scope, name):
    """Assert that a view passes axe-core in both themes, and that it fits a window of 480 px.

    With SCREENSHOTS=folder, also keep a picture of it in each theme and at each width.
    """
    page = scope.page
    for each in THEMES:
        with theme(page, each):
            _keep_picture(scope, f"{name}-{each}-wide")
            problems = accessibility_problems(scope)
            assert not problems, f"{name}, {each}:\n" + "\n".join(problems)
    with narrow(scope):
        for each in THEMES if os.environ.get("SCREENSHOTS") else ():
            with theme(page, each):
                _keep_picture(scope, f"{name}-{each}-narrow")
        deadline = time.monotonic() + _SHRINKING_SECONDS
        until(lambda: not scope.evaluate(_STICKING_OUT) or time.monotonic() > deadline)
        assert scope.evaluate(_STICKING_OUT) == []


def accessibility_problems(scope):
    """What axe-core finds in an element, contrast included."""
    if not scope.page.evaluate("'axe' in window"):
        scope.page.evaluate(_AXE.read_text() + ";0")
    return scope.evaluate(_RUN_AXE)


@contextlib.contextmanager
def theme(page, name):
    """Show JupyterLab or a report in the light or the dark theme, and then in the light one."""

    def choose(chosen):
        page.emulate_media(color_scheme=chosen)
        page.evaluate(_SET_THEME, chosen)
        page.evaluate(_SETTLE)

    choose(name)
    try:
        yield
    finally:
        choose("light")


@contextlib.contextmanager
def narrow(scope):
    """Make the window 480 px wide. Lab's sidebar is closed meanwhile, unless `scope` is in it."""
    page, size = scope.page, scope.page.viewport_size
    closes_sidebar = scope.evaluate(
        "view => window.jupyterapp?.shell.leftCollapsed === false"
        " && !view.closest('#jp-left-stack')"
    )
    if closes_sidebar:
        page.evaluate("jupyterapp.shell.collapseLeft()")
    page.set_viewport_size({**size, "width": NARROW})
    page.evaluate(_SETTLE)
    try:
        yield
    finally:
        page.set_viewport_size(size)
        if closes_sidebar:
            page.evaluate("jupyterapp.shell.expandLeft()")
        page.evaluate(_SETTLE)


def _keep_picture(scope, name):
    if folder := os.environ.get("SCREENSHOTS"):
        scope.page.wait_for_timeout(400)  # for plots, which redraw after a change of size
        scope.screenshot(path=Path(folder, f"{name}.png"))
