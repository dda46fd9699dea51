"""A real Jupyter server, and real Chromium in front of it."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from support.files import write_notebook
from support.waiting import until

BASE = "/user/a/"  # as under JupyterHub
PATIENCE_MS = 300_000
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
NO_CHROMIUM = "Chromium is not on PATH. On Debian: apt-get install chromium"

_QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_QUIET_BROWSER += ["--disable-gpu"]  # a GPU in software costs more than it saves
_QUIET_LAB = [
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.news_url=None",
    "--LanguageServerManager.autodetect=False",
    "--LabApp.extension_manager=readonly",
    "--LabApp.expose_app_in_browser=True",
    "--JupyterNotebookApp.expose_app_in_browser=True",
]
# Lab reads its settings from an element of the page, before it loads any extension.
_WITHOUT_THE_EXTENSION = """
new MutationObserver((_, observer) => {
  const element = document.getElementById("jupyter-config-data");
  if (!element?.nextSibling) return;
  const config = JSON.parse(element.textContent);
  config.disabledExtensions.push("jupyter-mltrain");
  element.textContent = JSON.stringify(config);
  observer.disconnect();
}).observe(document, { childList: true, subtree: true });
"""
_CLOSE_EVERYTHING = """async () => {
  for (const widget of [...jupyterapp.shell.widgets("main")]) widget.dispose();
  jupyterapp.shell.collapseLeft();
  await jupyterapp.commands.execute("apputils:dismiss-notification", {});
}"""

_FILL_LAST_CELL = """code => {
  const notebook = jupyterapp.shell.currentWidget.content;
  notebook.activeCellIndex = notebook.widgets.length - 1;
  notebook.activeCell.model.sharedModel.setSource(code);
}"""


class Jupyter:
    def __init__(self, folder, python=sys.executable, disabled=(), variables=None):
        self.root, self._own, self._python = Path(folder, "root"), Path(folder, "own"), python
        self._variables = variables or {}
        self.root.mkdir(parents=True, exist_ok=True)
        (self._own / "labconfig").mkdir(parents=True, exist_ok=True)
        off = dict.fromkeys(("@jupyterlab/apputils-extension:announcements", *disabled), True)
        (self._own / "labconfig/page_config.json").write_text(
            json.dumps({"disabledExtensions": off, "buildCheck": False})
        )
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.token = secrets.token_hex(8)
        self.url = f"http://127.0.0.1:{self.port}{BASE}"

    def __enter__(self):
        own = ("CONFIG_DIR", "DATA_DIR", "RUNTIME_DIR")
        environment = {f"JUPYTER_{name}": str(self._own) for name in own}
        options = {"port": self.port, "port_retries": 0, "base_url": BASE, "root_dir": self.root}
        with (self._own / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [self._python, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
                + [f"--ServerApp.{name}={value}" for name, value in options.items()]
                + [f"--IdentityProvider.token=t{self.token}", *_QUIET_LAB],
                env={**os.environ, **environment, **self._variables},
                cwd=self.root,
                stdout=log,
                stderr=log,
            )
        until(self._answers)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:  # Jupyter can hang if it is stopped during a request
            self.process.kill()
            self.process.wait()

    @property
    def login(self):
        return {"Authorization": f"token t{self.token}"}

    def _answers(self):
        assert self.process.poll() is None, (self._own / "log").read_text()
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"{self.url}api")

    def call(self, method, path, body=None, headers=None):
        """The status, and the body as JSON if that is what it is."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        request = urllib.request.Request(
            f"{self.url}mltrain/api/v1/{path}",
            data,
            self.login if headers is None else headers,
            method=method,
        )
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        content = response.read()
        is_json = content and "json" in response.headers.get("Content-Type", "")
        return response.status, json.loads(content) if is_json else content

    def notebook(self, name, *cells):
        return write_notebook(self.root / name, *cells).name

    def end_kernels(self):
        def ask(method, path):
            request = urllib.request.Request(f"{self.url}api/{path}", None, self.login)
            request.method = method
            return urllib.request.urlopen(request).read()

        for session in json.loads(ask("GET", "sessions")):
            with contextlib.suppress(urllib.error.HTTPError):  # it has ended meanwhile
                ask("DELETE", f"sessions/{session['id']}")


@contextlib.contextmanager
def chromium():
    assert CHROMIUM, NO_CHROMIUM
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET_BROWSER)


class Lab:
    """One browser window. Nothing may leave loopback: what tries is stopped and noted."""

    def __init__(self, browser, jupyter, extension=True, **options):
        self.jupyter, self.outside, self.requests = jupyter, [], []
        self.context = browser.new_context(
            **{"viewport": {"width": 1400, "height": 1000}, **options}
        )
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.route(
            lambda url: not url.startswith(("http://127.0.0.1:", "file:")), self._stop
        )
        self.context.on("request", lambda request: self.requests.append(request.url))
        if not extension:
            self.context.add_init_script(_WITHOUT_THE_EXTENSION)
        self.page = self.context.new_page()
        self.panel = self.page.locator("#mltrain-panel")
        self.card = self.page.locator(".mlt-card:visible")
        self.main = self.page.locator(".mlt-page:visible")

    def _stop(self, route):
        self.outside.append(route.request.url)
        route.abort()

    def open(self, notebook=None, app="lab"):
        workspace = f"lab/workspaces/w{secrets.token_hex(4)}"
        path = {"lab": f"{workspace}/tree/{notebook}" if notebook else workspace}.get(app)
        self.page.goto(
            f"{self.jupyter.url}{path or f'notebooks/{notebook}'}?token=t{self.jupyter.token}"
        )
        self.wait_until_ready(notebook)
        return self

    def wait_until_ready(self, notebook=None):
        self.page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        if notebook:
            kernel = "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel"
            self.page.wait_for_function(f"{kernel}?.connectionStatus === 'connected'")
            # A kernel that was slow to start has no known status until it is asked something.
            is_idle = f"{kernel}.status === 'idle' || void {kernel}.requestKernelInfo()"
            self.page.wait_for_function(is_idle, polling=250)

    def command(self, name, /, **arguments):
        self.page.evaluate("([c, a]) => void jupyterapp.commands.execute(c, a)", [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run_in_last_cell(self, code):
        """It is set in the model, as an editor that has just been drawn may lose what is typed."""
        self.page.evaluate(_FILL_LAST_CELL, code)
        self.command("notebook:run-cell")

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")

    def show_panel(self):
        if not self.panel.is_visible():
            self.page.get_by_role("tab", name="Training jobs").click()
        expect(self.panel).to_be_visible()

    def row(self, name):
        return self.panel.locator(f'[data-run^="{name}"]').first

    def act(self, name, action):
        self.row(name).locator(".mlt-run-name").click()
        self.row(name).get_by_role("button", name=action, exact=True).click()


class SharedLab(Lab):
    """A window that many tests use in turn. It loads JupyterLab only if that is not there."""

    def open(self, notebook=None, app="lab"):
        if app != "lab" or not self._shows_lab():
            return super().open(notebook, app)
        self.wait_until_ready()  # a test may have ended while the page was loading
        self.page.evaluate(_CLOSE_EVERYTHING)
        if notebook:
            self.command("docmanager:open", path=notebook)
        self.wait_until_ready(notebook)
        return self

    def tidy(self):
        self.requests.clear()
        self.outside.clear()
        if self._shows_lab():
            self.page.evaluate(_CLOSE_EVERYTHING)

    def _shows_lab(self):
        return self.page.url.startswith(f"{self.jupyter.url}lab")


def plotted(scope, what="data.map(trace => trace.x.length)"):
    """Something of the first plot that plotly.js has drawn in `scope`."""
    return scope.locator(".js-plotly-plot:visible").first.evaluate(f"plot => plot.{what}")


def picture(lab, name):
    if folder := os.environ.get("SCREENSHOTS"):
        lab.page.screenshot(path=Path(folder, f"{name}.png"))


def button(scope, name):
    return scope.get_by_role("button", name=name)
