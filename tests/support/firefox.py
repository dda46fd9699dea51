"""JupyterLab in the system's own Firefox, which Marionette drives."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path

from marionette_driver import errors
from marionette_driver.marionette import Marionette

from support.waiting import PATIENCE, until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
NO_FIREFOX = "Firefox is not on PATH. On Debian: apt-get install firefox-esr"

# It looks up no name and uses no proxy, so it reaches only an address that a test gives it.
_OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0, "network.trr.mode": 5}
_FIND = """return [...document.querySelectorAll(arguments[0])].find(
  element => element.checkVisibility() && element.textContent.includes(arguments[1]))"""
_KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
_NOT_YET = (
    errors.StaleElementException,
    errors.ElementClickInterceptedException,
    errors.ElementNotInteractableException,
)


@contextlib.contextmanager
def firefox(jupyter, folder):
    assert FIREFOX, NO_FIREFOX
    driver = Marionette(
        bin=str(Path(FIREFOX).resolve()),
        app="fxdesktop",
        port=0,
        headless=True,
        prefs=_OFFLINE,
        workspace=str(folder),
        gecko_log=str(folder / "firefox.log"),
        startup_timeout=PATIENCE,
    )
    try:
        driver.start_session()
        driver.set_window_rect(width=1400, height=1100)
        yield FirefoxLab(driver, jupyter)
    finally:
        driver.cleanup()


class FirefoxLab:
    """Elements are given by a CSS selector and a part of their text, and are waited for."""

    def __init__(self, driver, jupyter):
        self.driver, self.jupyter = driver, jupyter

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", arguments, sandbox=None)

    def run(self, name, *cells):
        """Write a notebook, open it and run all its cells."""
        self.jupyter.notebook(name, *cells)
        if self.evaluate("!!window.jupyterapp"):
            self.evaluate("[...jupyterapp.shell.widgets('main')].forEach(tab => tab.dispose())")
            self.command("docmanager:open", path=name)
        else:
            workspace = f"{self.jupyter.url}lab/workspaces/w{secrets.token_hex(4)}"
            self.driver.navigate(f"{workspace}/tree/{name}?token=t{self.jupyter.token}")
        until(lambda: self.evaluate(f"{_KERNEL}?.connectionStatus === 'connected'"))
        # A kernel that was slow to start has no known status until it is asked something.
        is_idle = f"{_KERNEL}.status === 'idle' || void {_KERNEL}.requestKernelInfo()"
        until(lambda: self.evaluate(is_idle))
        self.command("notebook:run-all-cells")

    def command(self, name, /, **arguments):
        self.evaluate("void jupyterapp.commands.execute(...arguments)", name, arguments)

    def find(self, selector, text=""):
        return until(lambda: self.driver.execute_script(_FIND, [selector, text]))

    def click(self, selector, text=""):
        def has_clicked():
            with contextlib.suppress(*_NOT_YET):
                self.find(selector, text).click()
                return True

        until(has_clicked)

    def count(self, selector):
        return self.evaluate("document.querySelectorAll(arguments[0]).length", selector)

    def plotted(self, scope):
        """The number of points of each line, in the first plot within `scope`."""
        plot = self.find(f"{scope} .js-plotly-plot")
        return self.evaluate("arguments[0].data?.map(trace => trace.x.length)", plot)

    def picture(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            Path(folder, f"{name}.png").write_bytes(self.driver.screenshot(format="binary"))
