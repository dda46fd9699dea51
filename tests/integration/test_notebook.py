"""The magics' help and completion, and the view in the cell."""

import base64
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
from support.kernels import Cell
from support.runs import DIGITS
from support.waiting import PATIENCE, gate

from jupyter_mltrain.config.options import OPTIONS, Scope


def reply_to(notebook, request):
    while True:
        message = notebook.client.get_shell_msg(timeout=PATIENCE)
        if message["parent_header"]["msg_id"] == request:
            return message["content"]


def test_loading_the_extension_imports_nothing_heavy():
    code = """
import sys, IPython
IPython.InteractiveShell.instance().run_line_magic("load_ext", "jupyter_mltrain")
print(*{"tensorflow", "keras", "numpy", "kubernetes", "optuna", "plotly"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("%%tfjob digits --wor", ["--workdir", "--workers"]),
        ("%%tfjob --workers 2 \\\n  --dry-r", ["--dry-run"]),
        ("%%tfjob --strategy n", ["none"]),
        ("%mltrain cl", ["clean", "clone"]),
        ("%mltrain logs x --f", ["--follow"]),
    ],
)
def test_tab_completes(notebook, typed, expected):
    reply = reply_to(notebook, notebook.client.complete(typed))
    results = [typed[: reply["cursor_start"]] + match for match in reply["matches"]]
    assert sorted(result.split()[-1] for result in results) == expected


@pytest.mark.parametrize(
    ("magic", "own"),
    [
        ("%%tfjob", Scope.JOB),
        ("%%experiment", Scope.SEARCH),
        ("%%step", Scope.STEP),
        ("%pipeline", Scope.PIPELINE),
    ],
)
def test_help_explains_every_option(notebook, magic, own):
    (page,) = reply_to(notebook, notebook.start(f"{magic}?"))["payload"]
    scopes = (own, Scope.JOB, Scope.CLUSTER, Scope.START)
    for option in (option for option in OPTIONS.values() if option.scope in scopes):
        assert option.flag in page["data"]["text/plain"]
        assert option.help in page["data"]["text/plain"]


def watch_until(notebook, request, words):
    cell = Cell()
    while not (cell.displays and all(w in cell.displays[0]["text/plain"] for w in words)):
        message = notebook.client.get_iopub_msg(timeout=PATIENCE)
        if message["parent_header"].get("msg_id") == request or "update" in message["msg_type"]:
            cell.receive(message)
        assert not cell.error, cell.error
    return cell.displays[0]


def test_the_view_is_live_and_keeps_the_users_text_as_text(notebook):
    notebook.run(DIGITS + "note = '<script>alert(1)</script>'")
    request = notebook.start(f"""
        %%tfjob --workers 2
        class Pause(keras.callbacks.Callback):
            def on_epoch_begin(self, epoch, logs=None):
                if epoch == 2:
                    print(note); mlt.log({{note: 1}})
                    {gate()}
        build().fit(x, y, epochs=4, validation_split=0.2, callbacks=[Pause()]);
    """)
    view = watch_until(
        notebook, request, ["worker-1  ● Running", "Epoch 2/4", "left", "│ <script>"]
    )
    Path("go").touch()
    notebook.finish(request)

    assert "<script>" not in view["text/html"]
    assert "&lt;script&gt;" in view["text/html"]
    chart = ElementTree.fromstring(
        base64.b64decode(re.search('base64,([^"]+)', view["text/html"])[1])
    )
    curves = [len(line.get("points").split()) for line in chart.findall("{*}polyline")]
    assert curves == [2, 2]
    assert {"loss", "val_loss"} < {label.text for label in chart.findall("{*}text")}


def test_a_detached_view_follows_its_run_and_leaves_the_notebook_alone(notebook):
    request = notebook.start(f"%%tfjob --detach --as run\n{gate()}answer = 42")
    Path("go").touch()
    watch_until(notebook, request, ["✓ Succeeded", "worker-0  ✓"])
    assert notebook.value("'answer' in dir(), run.wait().outputs['answer']") == (False, 42)
    (shown,) = notebook.run("run").displays
    assert "✓ Succeeded" in shown["text/html"]


def test_an_unattended_notebook_keeps_the_final_state_and_no_widget():
    cells = [
        "%load_ext jupyter_mltrain",
        "%%tfjob\nimport jupyter_mltrain as mlt\nmlt.log(loss=0.125)",
    ]
    document = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbformat.write(document, "unattended.ipynb")
    command = [sys.executable, "-m", "nbconvert", "--execute", "--to", "html", "unattended.ipynb"]
    subprocess.run(command, check=True, capture_output=True)
    page = Path("unattended.html").read_text()
    assert ["✓ Succeeded" in page, "0.125" in page, "data:image/svg+xml" in page] == [True] * 3
    assert "widget-state" not in page
