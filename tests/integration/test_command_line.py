"""The `mltrain` command, and the settings behind it."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.commands import mltrain
from support.files import write
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

SCRIPT = """
import sys
import helper
import jupyter_mltrain as mlt

rate = 0.5

if __name__ == "__main__":
    mlt.log(loss=rate)
    print(mlt.replica().name, rate * helper.FACTOR, sys.argv[1:], __file__.endswith("train.py"))
"""


@pytest.fixture
def script():
    write("my code/helper.py", "FACTOR = 2")
    return write("my code/train.py", SCRIPT)


def settings(*arguments, **keywords):
    shown = json.loads(mltrain("config", "--json", *arguments, **keywords).stdout)
    return {name: setting["value"] for name, setting in shown.items()}


def test_a_script_from_start_to_delete(script):
    done = mltrain("run", script, "--workers", 2, "--set", "rate=2", "--name", "cli", "--", "-x", 1)
    assert done.stdout == "worker-0 4 ['-x', '1'] True\n"
    assert "worker-1  ✓ Succeeded" in done.stderr

    (listed,) = json.loads(mltrain("list", "cli", "--json").stdout)
    assert (listed["status"], listed["parameters"]) == ("Succeeded", {"rate": 2})
    assert "loss=2" in mltrain("list").stdout
    assert "rate=2" in mltrain("show", "cli").stdout
    assert "[worker-1] worker-1 4" in mltrain("logs", "cli").stdout
    assert mltrain("logs", "cli", "-f", "-r", "worker-1").stdout == "worker-1 4 ['-x', '1'] True\n"
    assert mltrain("attach", "cli").stdout == done.stdout

    clone = mltrain("clone", "cli", "--set", "rate=3", "--detach").stdout.strip()
    assert json.loads(mltrain("wait", clone, "--json").stdout)["history"] == {"loss": [3]}
    mltrain("delete", clone, listed["name"])
    assert json.loads(mltrain("list", "cli", "--json").stdout) == []


def test_exit_statuses():
    write("bad.py", "x = 1\nraise OSError('no luck')")
    failed = mltrain("run", "bad.py", status=1).stderr
    assert "bad.py\", line 2, in <module>\n    raise OSError('no luck')" in failed
    mltrain("wait", "bad", status=1)
    assert "no run called `nothing`" in mltrain("show", "nothing", status=2).stderr
    assert "It has: worker-0" in mltrain("logs", "bad", "-r", "ps-0", status=2).stderr
    assert "No such file" in mltrain("run", "missing.py", status=2).stderr
    assert "--workers" in mltrain("run", "bad.py", "--worker", 2, status=2).stderr


@pytest.mark.parametrize(
    "data",
    [
        "print('é')\n".encode("utf-8-sig"),
        "# coding: latin-1\nprint('é')".encode("latin-1"),
        "if True:\r\n\tprint('é')\r\n".encode(),
    ],
)
def test_scripts_are_read_as_python_reads_them(data):
    Path("script.py").write_bytes(data)
    assert mltrain("run", "script.py").stdout == "é\n"


def test_a_terminal_shows_the_live_view_and_ctrl_c_leaves_the_run_going():
    write("slow.py", "import jupyter_mltrain as mlt; mlt.log(loss=0.25)\n" + gate())
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "jupyter_mltrain", "run", "slow.py"]
    environment = {**os.environ, "TERM": "xterm"}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as process:
        shown = b""
        while b"0.25" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        while b"mltrain stop" not in shown:
            shown += os.read(screen, 4096)
    assert "● Running" in shown.decode()
    assert (process.returncode, mlt.get("slow").status) == (130, "Running")
    mltrain("wait", "slow", "--timeout", "0.1s", status=1)
    assert mltrain("stop", "slow").stdout.endswith("Stopped\n")


def test_a_dry_run_is_the_same_each_time_and_creates_nothing(script, own_home):
    options = ["--dry-run", "--ps", 1, "--resources", "ps:cpu=1,memory=2048M", "--timeout", "1h30m"]
    first, second = (mltrain("run", script, *options).stdout for _ in range(2))
    plan = yaml.safe_load(first)
    assert first == second
    assert (plan["name"], plan["timeout"], plan["modules"]) == ("train-xxxx", 5400, ["helper"])
    assert [(r["name"], r["memory"]) for r in plan["replicas"]] == [
        ("worker-0", None),
        ("ps-0", 2_048_000_000),
    ]
    assert not own_home.exists()


def test_a_damaged_run_hides_no_other_and_clean_keeps_what_is_wanted(own_home):
    good, damaged, newer = (mlt.tfjob("pass", name) for name in ("good", "damaged", "newer"))
    for run in (good, damaged, newer):
        run.stop()
    (damaged.folder / "run.json").write_text('{"format": 1')
    (newer.folder / "run.json").write_text('{"format": 99}')

    listed = mltrain("list")
    assert good.name in listed.stdout
    assert f"{damaged.name} is damaged" in listed.stderr
    assert "newer version" in listed.stderr
    mltrain("delete", damaged.name, newer.name)
    assert "Runs deleted: 0" in mltrain("clean", "--older-than", "1d").stdout
    assert "Runs deleted: 1" in mltrain("clean", "--all").stdout
    until(lambda: not any(own_home.glob("*/*.sock")))
    assert [*own_home.glob("runs/*"), *own_home.glob("blobs/*")] == []


def test_settings_in_order_of_strength(script, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    write("config/mltrain/mltrain.toml", "retries = 1\nworkers = 1\ncpu = 1\ntimeout = '1s'")
    write(
        "mltrain.toml",
        """
        workers = 2
        cpu = 2
        timeout = "2s"
        env = {A = "file", B = "file", API_KEY = "hidden"}
        [profiles.big]
        on = "local"
        cpu = 3
        timeout = "3s"
        """,
    )
    monkeypatch.setenv("MLTRAIN_TIMEOUT", "4s")
    monkeypatch.setenv("MLTRAIN_ON", "big")
    found = settings(cwd=script.parent)
    assert [found[name] for name in ("retries", "workers", "cpu", "timeout")] == [1, 2, 3, 4]
    assert settings("--on", "local")["cpu"] == 2
    plan = yaml.safe_load(mltrain("run", script, "--dry-run", "--timeout=5", "--env=B=own").stdout)
    assert (plan["timeout"], len(plan["replicas"])) == (5, 2)
    assert plan["env"] == {"A": "file", "B": "own", "API_KEY": "********"}
    assert found["env"]["API_KEY"] == "********"


def test_a_namespace_in_the_settings_does_not_ask_for_a_cluster(own_home):
    write("mltrain.toml", "namespace = 'team'")

    assert json.loads(mltrain("list", "--json").stdout) == []
    assert "[no-such-run]" in mltrain("show", "absent", status=2).stderr
    assert "[no-cluster]" in mltrain("list", "--namespace", "team", status=2).stderr


def test_a_settings_file_saved_on_windows_reads_the_same_or_is_refused():
    text = "workers = 3\r\nwarm-idle = '1m'\r\n"
    Path("mltrain.toml").write_bytes(text.encode("utf-8-sig"))
    assert [settings()[name] for name in ("workers", "warm_idle")] == [3, 60]

    Path("mltrain.toml").write_bytes(text.encode("utf-16"))
    assert "save it as UTF-8" in mltrain("config", status=2).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("workers = ", "cannot be read"),
        ("wokers = 2", "Did you mean `workers`"),
        ("memory = 4", "`memory` in"),
        ("profiles = 1", "does not hold tables"),
        ("[profiles.a]\non = 'b'", "`local` or `cluster`"),
    ],
)
def test_a_bad_settings_file_is_named(text, expected):
    write("mltrain.toml", text)
    assert expected in mltrain("config", status=2).stderr


def test_a_settings_file_that_others_can_write_is_ignored():
    write("mltrain.toml", "workers = 3").chmod(0o666)
    assert "others can write it" in mltrain("config").stderr
    assert settings()["workers"] == 1


def test_bash_completes_commands_options_and_runs(monkeypatch):
    run = mlt.tfjob("a = 1", "completed").wait()
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    script = """
        eval "$(mltrain completion bash)"
        COMP_WORDS=(mltrain "$@") COMP_CWORD=$#
        _mltrain_completion mltrain
        echo "${COMPREPLY[@]}"
    """
    for typed, word in [
        ("doc", "doctor"),
        ("logs completed", run.name),
        ("run --on cl", "cluster"),
    ]:
        command = ["bash", "-c", script, "bash", *typed.split()]
        assert subprocess.check_output(command, text=True) == f"{word}\n"
