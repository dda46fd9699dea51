"""Pipelines on this machine, through a real kernel and the Python API."""

import json
import os
import signal
import textwrap
from pathlib import Path

import pytest
from support.commands import mltrain
from support.files import write
from support.processes import is_alive, processes_with
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt


def declare(notebook, **cells):
    """Each is a step's options, a newline and its code."""
    return [notebook.run(f"%%step {name} {cell}").stdout for name, cell in cells.items()]


def steps(**sources):
    """Each is source text, or that with options."""
    pairs = {n: s if isinstance(s, tuple) else (s, {}) for n, s in sources.items()}
    return [mlt.step(source, name, **options) for name, (source, options) in pairs.items()]


def start(options=None, /, **sources):
    return mlt.pipeline(steps(**sources), **options or {})


def ended(run):
    until(lambda: run.status.is_final)
    return run


def statuses(run):
    return {name: step.status for name, step in run.steps.items()}


def ran(run):
    return [name for name, step in run.wait().steps.items() if not step.cached]


def reasons(notebook):
    return notebook.value("{n: s.cache_reason for n, s in run.steps.items() if not s.cached}")


def test_cells_become_steps_and_their_outputs_come_back(notebook):
    notebook.run("import numpy as np\nsize = 3\ndef twice(v): return v * factor")
    said = declare(
        notebook,
        report="\ntext = f'{total} of {len(x)}'\nprint(text)",
        prepare="\nx = np.arange(size)\nfactor = 2",
        add="\ntotal = int(twice(x).sum())",
    )
    assert said[1:] == [
        "Step prepare: reads np, size; assigns factor, x.\n",
        "Step add: reads factor, twice, x; assigns total.\n",
    ]
    assert "x" not in notebook.value("dir()")

    cell = notebook.run("%pipeline nightly --set size=4 --set factor=3 --as run")
    assert notebook.value("text, x.tolist(), size") == ("18 of 4", [0, 1, 2, 3], 3)
    assert "── report\n18 of 4\n" in cell.stdout
    assert notebook.value("list(run.steps), run.kind, run.parameters") == (
        ["prepare", "add", "report"],
        "pipeline",
        {"factor": 3, "size": 4},
    )
    assert "3 of 3 steps" in cell.displays[0]["text/plain"]
    assert 'alt="The graph of the steps"' in cell.displays[0]["text/html"]

    declare(notebook, add="\ntotal = -1")
    notebook.run("%pipeline nightly --until add --as run")
    assert notebook.value("list(run.steps), total") == (["add"], -1)
    assert "prepare, add." in notebook.run("%pipeline --forget report").stdout


def test_a_cell_that_is_renamed_deleted_or_inserted_takes_its_step_along(notebook):
    def run(code, **metadata):
        content = {"code": code, "silent": False}
        message = notebook.client.session.msg("execute_request", content, metadata=metadata)
        notebook.client.shell_channel.send(message)
        return notebook.finish(message["header"]["msg_id"])

    run("%%step old\na = 1", cellId="1")
    run("%%step other\nb = 1", cellId="2")
    run("%%step new\na = 2", cellId="1")
    run("%%step plain\nc = 1", cellId="3")
    run("c = 1", cellId="3", deletedCells=["2"])
    run("%%step between\na += 1", cellId="4")
    run("%%step times\na *= 10", cellId="5")
    run("%%step inserted\na += 1", cellId="6")
    run("%%step times\na *= 10", cellId="5")
    notebook.run("%pipeline --as run")

    assert notebook.value("list(run.steps), a") == (["new", "between", "inserted", "times"], 40)


def test_only_what_has_changed_runs_again_and_each_step_says_why(notebook):
    write("data.txt", "1 2")
    notebook.run(
        "power = 2\ndef read(): return [int(w) for w in open('data' + '.txt').read().split()]"
    )
    declare(
        notebook,
        load="\nnumbers = read()",
        lift="\nlifted = [n ** power for n in numbers]",
        count="\ncount = len(lifted)",
        tell="\nsaid = str(count)",
    )

    def rerun(options=""):
        notebook.run(f"%pipeline {options} --as run")
        return reasons(notebook)

    assert set(rerun().values()) == {"Not reused: it has no earlier result."}
    first = notebook.value("run.name")
    declare(notebook, count="\n# the same\ncount = len( lifted )")
    assert rerun("--set power=2") == {}
    assert notebook.value("run.steps['lift'].cache_reason").startswith(f"Reused from {first}-lift")

    assert rerun("--set power=3") == {
        "lift": "Not reused: `power` changed.",
        "count": "Not reused: `lifted` changed.",
    }
    write("data.txt", "1 2 3")
    assert rerun()["load"] == f"Not reused: {Path('data.txt').absolute()} changed."
    assert notebook.value("said") == "3"
    notebook.run("def read(): return [7]")
    assert rerun()["load"] == "Not reused: `read` changed."
    declare(notebook, tell="--env A=1\nsaid = repr(count)")
    assert rerun() == {"tell": "Not reused: its code, `--env` changed."}
    assert len(rerun("--no-cache")) == 4


def test_a_step_does_not_start_from_its_own_result(notebook):
    notebook.run("x, seen = 16, []")
    declare(notebook, scale="\nx = x // 2\nseen.append(x)")
    for _ in range(2):
        notebook.run("%pipeline --as run")
        assert notebook.value("x, seen") == (8, [8])
    assert reasons(notebook) == {}

    notebook.run("x = 8")
    notebook.run("%pipeline")
    assert notebook.value("x, seen") == (4, [4])


def test_a_file_that_a_vouched_step_names_or_has_written_counts():
    write("in.bin", "a")
    code = "import subprocess\nsubprocess.run(['cp', 'in.bin', 'out.bin'])"
    sources = {"copy": (code, {"cache": True})}
    assert [ran(start(**sources)) for _ in range(2)] == [["copy"], []]
    for change in (lambda: write("in.bin", "bb"), Path("out.bin").unlink):
        change()
        assert ran(start(**sources)) == ["copy"]
        assert Path("out.bin").read_text() == "bb"


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ("import glob; names = glob.glob('*.csv')", "new.csv"),
        ("import os; names = os.listdir('old'); open('old/own', 'w').close()", "old/new"),
        ("import os; found = os.path.exists('new.txt')", "new.txt"),
        ("exec(open('old' + '/code.py').read())", "old/code.py"),
    ],
)
def test_files_are_watched_however_they_are_used(source, path):
    write("old/code.py", "x = 1")
    noise = "\nimport tempfile\nwith tempfile.TemporaryDirectory(): open('log', 'a').write('.')"
    assert [ran(start(a=source + noise)) for _ in range(2)] == [["a"], []]
    write(path, "x = 22")
    write("log", "another's")
    assert [ran(start(a=source + noise)) for _ in range(2)] == [["a"], []]


def test_what_an_earlier_step_imports_works_and_is_watched(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    sources = {
        "a": "from aid import f\nimport xml.dom.minidom",
        "b": "y = f(); xml.dom.minidom.Node",
    }
    for value in (1, 22):
        write("aid.py", f"def f(): return {value}")
        assert start(**sources).wait().steps["b"].outputs["y"] == value


def test_an_assignment_counts_even_if_it_leaves_the_same_object():
    each = ("city = city.strip()", {"for_each": "city=['a', ' b']"})
    run = start(a="size = 1", b="size = min(size, 2)", c="told = size", each=each).wait()

    assert (run.outputs["told"], run.outputs["city"]) == (1, ["a", "b"])


def test_a_change_reaches_what_shares_the_object_and_a_shared_file_is_pointed_out():
    make, read = "base = []; model = {'base': base}; other = 1", "seen = len(model['base'])"
    run = start(a=make, b="base.append(1)", c=(read, {"after": "b"})).wait()
    assert (run.outputs["seen"], sorted(run.steps["b"].outputs)) == (1, ["base", "model"])
    assert codes(start(a=make, b="base.append(1)", c=read).wait()) == ["changed-in-place"]

    write("mid.txt", "")
    run = start(a="open('mid.txt', 'w').close()", b="text = open('mid.txt').read()")
    assert codes(run.wait()) == ["shared-file"]


def test_a_reused_step_outlives_the_run_that_did_it():
    sources = {"a": "x = bytearray(1 << 20); print('made')", "b": "n = len(x); y = x"}
    first = start(**sources).wait()
    second = start(**sources).wait()
    first.delete()
    third = start(**sources)

    assert (ran(second), ran(third), len(third.outputs["y"])) == ([], [], 1 << 20)
    assert third.steps["a"].logs() == "made\n"
    second.delete(), third.delete()
    assert "was deleted with" in start(**sources).wait().steps["a"].cache_reason


def test_independent_steps_run_side_by_side():
    meet = "open('{}', 'w').close()\n" + gate("a") + gate("b") + gate("c")
    run = start(**{name: meet.format(name) for name in "abc"})

    assert run.wait().status == "Succeeded"


def test_a_step_is_not_compared_with_its_namesake_in_another_pipeline():
    mlt.pipeline(steps(split="x = 1"), name="first").wait()
    run = mlt.pipeline(steps(split="y = 2"), name="second").wait()

    assert run.steps["split"].cache_reason == "Not reused: it has no earlier result."


def test_the_error_of_a_search_in_a_pipeline_is_shown_once():
    code = "x = 0\nif x == 2:\n" + textwrap.indent(gate(), "    ") + "raise ValueError('no good')"
    search = {"minimize": "loss", "params": {"x": [1, 2]}, "algorithm": "grid", "parallel": 2}
    run = start(fit=(code, search))
    until(lambda: run.findings)
    write("go", "")

    assert ["no good" in finding.message for finding in ended(run).findings] == [True]


def test_a_failed_step_holds_its_dependants_and_a_rerun_does_what_is_left():
    sources = {
        "first": "x = 1",
        "shaky": "import os\nassert os.environ.get('OK') or os.path.exists('ok'), 'not yet'\ny = x",
        "held": "z = y",
        "slow": gate() + "w = x",
    }
    run = start(**sources)
    until(lambda: run.steps["held"].status == "Skipped")
    assert run.status == "Running"
    write("go", "")
    with pytest.raises(mlt.RunFailed, match=r"`shaky` failed.*not yet") as failure:
        run.wait()

    assert "line 2" in failure.value.traceback
    assert statuses(run) == {
        "first": "Succeeded",
        "shaky": "Failed",
        "slow": "Succeeded",
        "held": "Skipped",
    }
    assert run.steps["held"].reason == "It depends on `shaky`, which failed."
    assert (dict(run.outputs), run.steps["held"].logs()) == ({"x": 1, "w": 1}, "")
    write("ok", "")
    del sources["slow"]  # it has seen its gate both closed and open
    assert ran(start(**sources)) == ["shaky", "held"]


def test_each_step_has_its_own_retries():
    once = "import os\nif not os.path.exists('tried'): os.mkdir('tried'); 1 / 0\nx = 1"
    run = start(shaky=(once, {"retries": 1}), after="y = x").wait()

    assert (run.outputs["y"], run.steps["shaky"].replicas[0].restarts) == (1, 1)
    assert codes(run) == ["restarted"]


def test_a_false_condition_skips_the_step_and_its_dependants():
    run = start(
        score="accuracy = 0.5",
        publish=("url = 'x'", {"when": "accuracy > 0.9"}),
        announce="print(url)",
        warn=("note = 'low'", {"when": "accuracy <= 0.9"}),
    ).wait()

    assert [name for name, s in statuses(run).items() if s == "Skipped"] == ["publish", "announce"]
    assert run.steps["publish"].reason == "Its condition is false: accuracy > 0.9"
    assert dict(run.outputs) == {"accuracy": 0.5, "note": "low"}
    with pytest.raises(mlt.RunFailed, match=r"In its condition.*TypeError"):
        start(score="accuracy = None", publish=("pass", {"when": "accuracy > 0.9"})).wait()


def test_for_each_fans_out_gathers_lists_and_reuses_items(notebook):
    notebook.run("count = 3")
    declare(
        notebook,
        plan="\nsizes = list(range(count))[::-1]",
        square="--for-each n=sizes\nimport math\nsquare = n * n",
        draw="--for-each k=range(3)\nimport random\ndrawn = random.random()",
        total="\ntotal = sum(square)",
        words="--for-each word=adam,sgd\nloud = word.upper()",
        given="--for-each pair={[(1, 2), (1, 2)]}\nboth = sum(pair)",
        none="--for-each n=[]\nnothing = n",
    )
    notebook.run("%pipeline")
    found = notebook.value("square, total, loud, both, nothing, len(set(drawn)), 'math' in dir()")
    assert found == ([4, 1, 0], 5, ["ADAM", "SGD"], [3, 3], [], 3, False)

    notebook.run("%pipeline --set count=4 --as run")
    assert notebook.value("[item.cached for item in run.steps['square'].items], total") == (
        [False, True, True, True],
        14,
    )


def test_an_item_that_fails_is_named_and_the_others_finish():
    run = start(each=("y = 1 / n", {"for_each": {"n": [1, 0, 2]}, "parallel": 1}), next="z = y")

    with pytest.raises(mlt.RunFailed, match=r"With n=0, .*ZeroDivisionError"):
        run.wait()
    assert [i.status for i in run.steps["each"].items] == ["Succeeded", "Failed", "Succeeded"]
    with pytest.raises(mlt.RunFailed, match="needs a list, and was given a str"):
        start(a="name = 'abc'", each=("y = c", {"for_each": "c=name"})).wait()


def test_a_search_passes_on_its_best_parameters_and_outputs():
    search = {"minimize": "loss", "params": {"rate": [1, 2, 3]}, "algorithm": "grid"}
    sources = {
        "define": "goal = 2\ndef gap(): return abs(rate - goal)",
        "tune": ("loss = gap()", search),
        "use": "told = (rate, loss, gap())",
    }
    namespace = {"rate": 0, "mlt": mlt, "sources": sources}
    code = "mlt.pipeline([mlt.step(s[0], n, **s[1]) if type(s) is tuple else mlt.step(s, n) "
    code += "for n, s in sources.items()])"
    run, again = (eval(code, namespace).wait() for _ in range(2))

    assert run.outputs["told"] == (2, 0, 0)
    assert (ran(again), again.steps["tune"].best.params) == ([], {"rate": 2})
    assert mlt.get(again.steps["tune"].trials[2].name).value == 1


def test_a_change_in_place_flows_on_or_is_pointed_out():
    run = start(make="box = []", fill="box.append(1)", more="box += [2]", use="seen = list(box)")
    assert run.wait().outputs["seen"] == [1, 2]

    hidden = {"make": "box = []", "fill": "list.append(box, 1)"}
    run = start(**hidden, use="seen = list(box)").wait()
    assert (run.steps["use"].outputs["seen"], codes(run)) == ([], ["changed-in-place"])
    run = start(**hidden, use=("seen = list(box)", {"after": "fill"})).wait()
    assert (run.outputs["seen"], codes(run)) == ([1], [])


def test_after_orders_steps_and_ties_their_reuse():
    sources = {"a": ("pass", {"no_cache": True}), "b": ("pass", {"after": "a"}), "c": "pass"}
    start(**sources).wait()
    run = start(**sources)

    assert ran(run) == ["a", "b"]
    assert run.steps["b"].cache_reason == "Not reused: `a` ran again."


def test_functions_are_steps_too():
    def prepare(size=2):
        return {"x": list(range(size)), "unit": "m"}

    def total(x, scale=10):
        return sum(x) * scale

    def tell(length, unit):
        return dict(text=f"{length}{unit}")  # noqa: C408

    run = mlt.pipeline([tell, prepare, mlt.step(total, out="length")], set={"size": 3}).wait()

    assert (run.outputs["text"], run.parameters) == ("30m", {"scale": 10, "size": 3})
    clone = run.clone(scale=1)
    assert (ran(clone), clone.outputs["text"]) == (["total", "tell"], "3m")
    assert run.steps["total"].clone(scale=2).wait().outputs["length"] == 6


def test_stop_ends_every_step_and_a_step_can_be_stopped_alone():
    search = {"minimize": "x", "params": {"x": "1..9"}}
    run = start(
        a=gate(),
        b=(gate() + "print(x)", search),
        c=(gate(), {"retries": 9}),
        d=("pass", {"after": "a"}),
    )
    until(lambda: list(statuses(run).values()) == ["Running"] * 3 + ["Pending"])
    pids = [pid for name in "abc" for r in run.steps[name].replicas for pid in r.pids]
    run.steps["a"].stop()
    until(lambda: run.steps["d"].status == "Skipped")
    assert run.status == "Running"
    run.stop()

    assert (run.status, list(statuses(run).values())) == ("Stopped", ["Stopped"] * 3 + ["Skipped"])
    assert len(pids) == 3
    assert not any(map(is_alive, pids))


def test_a_killed_recorder_loses_no_step_and_runs_none_twice():
    note = "open('log', 'a').write('{} ')\n"
    run = start(
        a=note.format("a") + "x = 1",
        b=note.format("b") + gate() + "y = x",
        c=note.format("c") + "z = y",
    )
    until(lambda: Path("log").exists() and "b" in Path("log").read_text())
    for process in processes_with("recorder.process", run.name):
        os.kill(process.pid, signal.SIGKILL)
    write("go", "")

    assert (run.wait().outputs["z"], Path("log").read_text()) == (1, "a b c ")


@pytest.mark.parametrize(
    ("sources", "code", "words"),
    [
        ({"a": "x = y", "b": "y = x"}, "step-cycle", "`a` reads `y` from `b`, and `b` reads `x`"),
        ({"a": ("pass", {"after": "a"})}, "step-cycle", "`a` comes after `a`"),
        ({"train": "pass", "b": ("pass", {"after": "trian"})}, "no-such-step", "mean `train`"),
        ({"a": "x = 1", "b": "y = nothing"}, "undefined-name", "step `b`: `nothing`"),
        ({"a": "x += 1", "b": "x += 1"}, "undefined-name", "step `a`: `x`"),
        ({"a": "x = 1", "b": "x = 2", "c": "print(x)"}, "ambiguous-name", "both `a` and `b`"),
        ({"a": ("pass", {"when": "x >"})}, "bad-option", "Python expression"),
        ({"a": ("pass", {"when": "acuracy > 1"})}, "undefined-name", "which its `--when` reads"),
        ({"a": ("pass", {"for_each": "items"})}, "bad-option", "ITEM=LIST"),
        ({"a": ("pass", {"schedule": "@daily"})}, "bad-option", "for a whole pipeline"),
        ({"a": ("pass", {"trials": 3})}, "bad-space", "step `a`"),
        ({}, "no-code", "no steps"),
    ],
)
def test_a_bad_pipeline_is_refused_before_anything_runs(own_home, sources, code, words):
    with pytest.raises(mlt.Error) as refusal:
        start(**sources)

    assert (refusal.value.code, mlt.runs()) == (code, [])
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"set": {"absent": 1}}, "unknown-parameter"),
        ({"until": "absent"}, "no-such-step"),
        ({"when": "True"}, "bad-option"),
        ({"engine": "argo"}, "engine-unavailable"),
    ],
)
def test_bad_options_of_the_whole_are_refused(options, code):
    with pytest.raises(mlt.Error) as refusal:
        start(options, a="x = 1")

    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("sources", "after"),
    [
        ({"a": "x = 1", "b": "y = x", "c": "x = y", "d": "z = x"}, {"b": "a", "c": "b", "d": "ac"}),
        ({"a": "x = 1", "b": "x += 1", "c": "x *= 2"}, {"b": "a", "c": "ab"}),
        ({"a": "x = 1", "b": ("x = 2", {"after": "a"}), "c": "y = x"}, {"b": "a", "c": "ab"}),
        ({"a": "import json", "b": "import json", "c": "json.dumps(1)"}, {}),
        ({"a": "import csv as c", "b": "import csv as c", "c": "c.reader"}, {"c": "a"}),
        (
            {"a": "x = 1", "b": "y = x", "c": "x += 1", "d": "z = x"},
            {"b": "a", "c": "a", "d": "ac"},
        ),
        ({"a": "x = 1", "b": "y = x", "c": ("x = 2", {"after": "a"})}, {"b": "a", "c": "a"}),
        ({"a": "x += 1", "b": "x = 1"}, {"a": "b"}),
        (dict.fromkeys("ab", "for i in range(2): pass"), {}),
    ],
)
def test_the_order_follows_from_the_names(capsys, sources, after):
    import yaml

    start({"dry_run": True}, **sources)
    plan = next(yaml.safe_load_all(capsys.readouterr().out))

    assert {s["name"]: "".join(sorted(s["after"])) for s in plan["steps"] if s["after"]} == after


def test_text_stays_text_and_credentials_stay_hidden(notebook):
    text = """{{workflow.name}} $(id) "a" 'b' <b>"""
    notebook.run("api_key = 'very-secret-value'")
    notebook.run(f"%%step '<i>../a b'\ntext = '''{text}'''\nmy_token = api_key")
    notebook.run("%%step b --when 'text != \"very-secret-value\"'\nsame = text; print(my_token)")
    cell = notebook.run("%pipeline --as run")

    assert notebook.value("same") == text
    assert "<i>" not in cell.displays[0]["text/html"]
    folder = Path(notebook.value("str(run.folder)"))
    shown = [path for path in folder.rglob("*") if path.suffix in (".json", ".jsonl", ".log")]
    assert not [path for path in shown if "very-secret-value" in path.read_text()]


def test_the_command_line_shows_a_pipeline():
    run = start({"name": "shell"}, a="x = 1; print('one')", b=("print('two', x)", {"workers": 2}))
    assert "── b\ntwo 1\n" in mltrain("attach", "shell").stdout

    assert mltrain("logs", "shell").stdout == "[a] one\n[b worker-0] two 1\n[b worker-1] two 1\n"
    assert mltrain("logs", "shell", "-r", "a", "-f").stdout == "one\n"
    assert mltrain("logs", f"{run.name}-a").stdout == "one\n"
    assert "steps=2/2" in mltrain("list", "shell").stdout
    shown = json.loads(mltrain("show", "shell", "--json").stdout)["steps"]
    assert [(s["name"], s["after"], s["inputs"]) for s in shown] == [
        ("a", [], {"x": "1"}),
        ("b", ["a"], {"x": "1 (from a)"}),
    ]
    assert list(run.plot().data[1].text) == ["a: Succeeded", "b: Succeeded"]
