"""How quickly the views answer, in real JupyterLab and Chromium. `make bench` runs this."""

from __future__ import annotations

import functools
import shutil
from pathlib import Path

import measuring
from support.lab import Jupyter, Lab, chromium, plotted
from support.waiting import until

import jupyter_mltrain as mlt

ROUNDS, POINTS, RUNS = 5, 1_000_000, 2000

# Each value is the time at which it was logged, so the page can tell its own delay.
CLOCK = """
import os, time, jupyter_mltrain as mlt
mlt.log(loss=time.time())
while not os.path.exists("go"): time.sleep(0.05)
for _ in range(40):
    time.sleep(0.31)
    mlt.log(loss=time.time())
"""
NOTE_DELAYS = """plot => {
  window.delays = new Map();
  plot.on("plotly_afterplot", () => requestAnimationFrame(() => {
    const logged = plot.data[0].y.at(-1);
    if (!delays.has(logged)) delays.set(logged, Date.now() / 1000 - logged);
  }));
}"""
LONG = f"""%%tfjob long
import math
for step in range({POINTS}):
    mlt.log(loss=9 if step == 777_777 else math.exp(-step / 3e5) + math.sin(step) / 50)
    print("This is line", step)
"""
TIME_UNTIL = """async ([command, args, selector]) => {
  const start = performance.now();
  void jupyterapp.commands.execute(command, args);
  do await new Promise(requestAnimationFrame);
  while (!document.querySelector(selector)?.checkVisibility());
  await new Promise(requestAnimationFrame);
  return (performance.now() - start) / 1000;
}"""
TIME_OF_LIST = """async () => {
  const start = performance.now();
  const base = jupyterapp.serviceManager.serverSettings.wsUrl;
  const socket = new WebSocket(base + "mltrain/api/v1/watch");
  socket.onopen = () => socket.send('{"list": true}');
  JSON.parse((await new Promise((resolve) => (socket.onmessage = resolve))).data);
  socket.close();
  return (performance.now() - start) / 1000;
}"""


report = functools.partial(measuring.report, unit="ms")


def point_to_screen(lab: Lab) -> None:
    run = mlt.tfjob(CLOCK, "clock")
    lab.open().command("mltrain:open", name=run.name)
    lab.main.locator(".js-plotly-plot").evaluate(NOTE_DELAYS)
    Path("go").touch()
    run.wait()
    report("mlt.log to the point on the screen", lab.page.evaluate("[...delays.values()]")[1:])


def long_run(lab: Lab) -> None:
    notebook = lab.jupyter.notebook(
        "long.ipynb", "%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt", LONG
    )
    lab.open(notebook).run_all()
    lab.page.get_by_text(f"This is line {POINTS - 1}").last.wait_for(
        state="attached", timeout=600_000
    )
    lab.wait_until_ready(notebook)
    lab.save()
    size = (lab.jupyter.root / notebook).stat().st_size
    print(f"Saved notebook of a run with {POINTS:,} points and lines: {size / 1000:.0f} kB")

    source, opening, searching = mlt.get("long").wait().folder, [], []
    for number in range(ROUNDS):
        name = f"long-{number:04}"  # a copy, which the server has never read
        shutil.copytree(source, source.with_name(name))
        lab.open()
        line = ".mlt-page .js-plotly-plot .js-line"
        opening.append(lab.page.evaluate(TIME_UNTIL, ["mltrain:open", {"name": name}, line]))
        assert 9 in plotted(lab.main, "data[0].y"), "the spike was lost"
        lab.main.get_by_role("tab", name="Logs").click()
        lab.main.get_by_text(f"This is line {POINTS - 1}").wait_for()
        with lab.page.expect_request_finished(lambda r: "search=line" in r.url) as search:
            lab.main.get_by_label("Search the log").fill("line 77777")
        searching.append(search.value.timing["responseEnd"] / 1000)
    report("Opening that run in a page that has just loaded", opening)
    report("Searching its log", searching)


def many_runs(lab: Lab) -> None:
    source, first, opening = mlt.get("clock").folder, [], []
    for number in range(RUNS):
        job = f"job{number % 100}"
        summary = shutil.copytree(source, source.with_name(f"{job}-{number:04}")) / "summary.json"
        summary.write_text(summary.read_text().replace('"job": "clock"', f'"job": "{job}"'))
    for _ in range(ROUNDS):
        lab.open()
        until(lambda: lab.panel.locator(".mlt-run").count() > 50)
        first.append(lab.page.evaluate(TIME_OF_LIST))
        opening.append(lab.page.evaluate(TIME_UNTIL, ["mltrain:show-panel", {}, ".mlt-run"]))
    report(f"The list of {RUNS:,} runs reaching a page", first)
    report("Showing the panel with them", opening)


if __name__ == "__main__":
    with measuring.empty_home(), Jupyter(Path.cwd()) as jupyter, chromium() as browser:
        for measure in (point_to_screen, long_run, many_runs):
            window = Lab(browser, jupyter)
            measure(window)
            window.context.close()
