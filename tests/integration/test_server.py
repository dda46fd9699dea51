"""The routes of a real Jupyter server."""

import asyncio
import contextlib
import json
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from support.copies import copy_run
from support.processes import is_alive
from support.waiting import gate, until
from tornado import httpclient, websocket

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

CHATTY = """
import jupyter_mltrain as mlt
lr, api_key = 0.5, "not-for-the-page"
for i in range(30_000):
    mlt.log(loss=99 if i == 12_345 else float("nan") if i == 20_000 else lr)
    print("Line", i)
mlt.log_html("<p>" + str(len(api_key)), name="../page")
"""


@pytest.fixture(scope="module")
def run():
    return mlt.tfjob(CHATTY, "chatty").wait()


def watch(jupyter, headers, wishes=None):
    """The first message."""

    async def connect():
        url = f"ws{jupyter.url[4:]}mltrain/api/v1/watch"
        connection = await websocket.websocket_connect(httpclient.HTTPRequest(url, headers=headers))
        await connection.write_message(json.dumps(wishes))
        return json.loads(await connection.read_message())

    return asyncio.run(connect())


@pytest.mark.parametrize(
    "route",
    [
        *("GET runs", "GET runs/chatty", "GET runs/chatty/logs", "GET runs/chatty/download"),
        *("GET runs/chatty/tensorboard/", "POST runs/chatty/tensorboard/", "GET plotly.js"),
        *("POST runs/chatty/stop", "POST runs/chatty/clone", "DELETE runs/chatty", "GET nothing"),
        *("GET table", "POST tag", "POST delete", "POST notebook/form"),
        *("GET runs/chatty/compared", "GET runs/chatty/notebook"),
    ],
)
def test_every_route_needs_a_login(jupyter, run, route):
    status, body = jupyter.call(*route.split(), headers={"Authorization": "token wrong"})
    assert status == 403 or b'id="password_input"' in body
    assert mlt.get("chatty") == run


def test_the_websocket_needs_a_login_and_this_origin(jupyter, run):
    with pytest.raises(httpclient.HTTPClientError, match="403"):
        watch(jupyter, {})
    with pytest.raises(httpclient.HTTPClientError, match="403"):
        watch(jupyter, {"Cookie": cookies(jupyter), "Origin": "http://elsewhere.invalid"})
    push = watch(jupyter, jupyter.login, {"runs": ["chatty", "../x"], "list": True})
    assert push["views"]["chatty"]["name"] == run.name
    assert push["problems"]["../x"]["code"] == "no-such-run"
    assert run.name in [summary["name"] for summary in push["summaries"]]


def cookies(jupyter):
    response = urllib.request.urlopen(
        urllib.request.Request(f"{jupyter.url}lab", None, jupyter.login)
    )
    return "; ".join(line.partition(";")[0] for line in response.headers.get_all("Set-Cookie"))


def test_a_cookie_alone_changes_nothing(jupyter, run):
    session = {"Cookie": cookies(jupyter)}
    xsrf = {"X-XSRFToken": session["Cookie"].partition("_xsrf=")[2].partition(";")[0]}
    assert jupyter.call("POST", "runs/chatty/stop", headers=session)[0] == 403
    assert jupyter.call("POST", "runs/chatty/stop", headers=session | xsrf)[0] == 200


def test_a_long_run_is_thinned_paged_and_searched(jupyter, run):
    _, view = jupyter.call("GET", "runs/chatty")
    (curve,) = view["curves"]
    points = dict(zip(curve["steps"], curve["values"], strict=True))
    assert (curve["count"], points[12_346], points[20_001]) == (30_000, 99, None)
    assert len(points) < 2000
    assert view["parameters"] == {"api_key": "********", "lr": "0.5"}
    (detail,) = jupyter.call("GET", "runs/chatty/curves?from=100&to=102")[1]
    assert detail["steps"] == [99, 100, 101, 102, 103]

    _, last = jupyter.call("GET", "runs/chatty/logs")
    _, above = jupyter.call("GET", f"runs/chatty/logs?before={last['start']}")
    assert above["lines"] + last["lines"] == [f"Line {i}" for i in range(29_000, 30_000)]
    _, found = jupyter.call("GET", "runs/chatty/logs?search=LINE%202999")
    assert (found["matches"], found["lines"][0]) == (11, "Line 2999")
    assert jupyter.call("GET", "runs/chatty/download")[1].decode() == run.logs()
    assert jupyter.call("GET", "runs/chatty/download?artifact=../page")[1] == b"<p>16"


def test_the_cache_changes_nothing_and_a_damaged_one_is_ignored(run):
    def state():
        again = mlt.get(run.name)
        return repr((again.history, again.replicas, again.artifacts, again.status))

    cache, cached = run.folder / "snapshot.cache", state()
    cache.write_bytes(cache.read_bytes()[:-9])
    assert state() == cached


@pytest.mark.parametrize(
    ("route", "body", "status", "code"),
    [
        ("GET runs/nothing", None, 404, "no-such-run"),
        ("GET runs/..%2F..%2Fkey", None, 404, "no-such-run"),
        ("GET runs/chatty/logs?replica=../../../key", None, 404, "no-such-replica"),
        ("GET runs/chatty/download?artifact=../../key", None, 404, "no-such-artifact"),
        ("GET runs/chatty/logs?before=x", None, 400, "bad-request"),
        ("GET runs/chatty/curves?from=1", None, 400, "bad-request"),
        (f"GET runs/{'a' * 300}-abcd", None, 404, "no-such-run"),
        ("GET runs/chatty/stop", None, 405, "bad-request"),
        ("POST runs/chatty/clone", {"parameters": {"lr": "[1,"}}, 400, "bad-parameter"),
        ("GET runs/chatty/notebook", None, 404, "no-such-file"),
        ("GET table?count=0", None, 400, "bad-request"),
        ("GET table?filter=lrr%3C1", None, 400, "bad-option"),
        ("POST delete", {"runs": "chatty"}, 400, "bad-request"),
        ("POST tag", {"runs": [], "add": ["a=b"]}, 400, "bad-option"),
        ("GET runs/chatty/other", None, 404, "no-such-route"),
        ("POST runs/chatty/clone", b"{", 400, "bad-request"),
        ("POST runs/chatty/clone", {"parameters": []}, 400, "bad-request"),
        ("POST runs/chatty/clone", {"workers": 2}, 400, "bad-request"),
        ("POST runs/chatty/clone", {"parameters": {"lrr": 1}}, 400, "unknown-parameter"),
        ("POST runs/chatty/clone", {"parameters": {"lr": "fast"}}, 400, "bad-parameter"),
    ],
)
def test_a_mistake_is_a_4xx_that_explains_itself(jupyter, run, route, body, status, code):
    got, problem = jupyter.call(*route.split(), body)
    assert (got, problem["code"], sorted(problem)) == (status, code, ["code", "hint", "message"])


def test_the_table_comes_in_pages_and_a_jobs_name_deletes_nothing(jupyter):
    source = mlt.tfjob("rate = 1\nprint(rate)", "paged").wait()
    for rate in (10, 2):
        copy_run(source, f"paged-{rate:04}", parameters={"rate": rate})

    def rates(start):
        _, page = jupyter.call("GET", f"table?filter=job=paged&sort=rate&count=2&start={start}")
        return [row["cells"]["rate"] for row in page["rows"]]

    assert (rates(0), rates(2), rates(99)) == (["1", "2"], ["10"], ["10"])
    _, answer = jupyter.call("POST", "delete", {"runs": ["paged", "paged-0002", "../blobs"]})
    assert list(answer["problems"]) == ["paged", "../blobs"]
    assert rates(0) == ["1", "10"]


def test_clone_stop_and_delete(jupyter):
    original = mlt.tfjob(f"lr = 1\nprint(lr)\n{gate()}", "first")
    status, clone = jupyter.call(
        "POST", "runs/first/clone", {"name": "B", "parameters": {"lr": "2"}}
    )
    assert (status, clone["job"]) == (201, "b")
    until(lambda: mlt.get("b").logs() == "2\n")
    assert jupyter.call("POST", "runs/b/stop")[1]["status"] == "Stopped"
    assert jupyter.call("DELETE", f"runs/{original.name}")[0] == 204
    names = [each["name"] for each in jupyter.call("GET", "runs")[1]["runs"]]
    assert (names[0], original.name in names) == (clone["name"], False)


def test_a_damaged_run_is_listed_as_such_and_no_path_leaves_a_folder(jupyter, run):
    broken, sly = (mlt.tfjob("pass", name).wait() for name in ("broken", "sly"))
    (broken.folder / "run.json").write_text("[]")
    with (sly.folder / "events.jsonl").open("a") as events:
        fields = {"name": "key", "kind": "file", "path": "../../key", "time": 0}
        events.write(json.dumps({"type": "artifact", **fields}) + "\nnot json\n")

    listed = {each["name"]: each["status"] for each in jupyter.call("GET", "runs")[1]["runs"]}
    assert (listed[broken.name], listed[run.name]) == (None, "Succeeded")
    for route in (f"runs/{broken.name}", "runs/sly/download?artifact=key"):
        status, problem = jupyter.call("GET", route)
        assert (status, problem["code"]) == (409, "damaged-run")
    assert jupyter.call("DELETE", f"runs/{broken.name}")[0] == 204


def answer_of(url):
    with contextlib.suppress(urllib.error.HTTPError):
        return json.load(urllib.request.urlopen(url))


def test_the_tensorboard_command_opens_one_port_behind_a_login():
    code = "import jupyter_mltrain as mlt\nfor step in range(3): mlt.log(loss=rate - step)"
    grid = {"params": {"rate": [5, 7]}, "algorithm": "grid", "framework": "none"}
    run = mlt.experiment(code, minimize="loss", **grid).wait()
    command = [sys.executable, "-m", "jupyter_mltrain", "tensorboard", run.name, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page, _, token = process.stdout.readline().strip().partition("?")
            for trial in run.trials:
                query = f"{page}data/plugin/scalars/scalars?{token}&tag=loss&run={trial.name}"
                points = until(lambda query=query: answer_of(query))
                assert [value for _, _, value in points] == trial.history["loss"]
            assert answer_of(f"{page}data/plugins_listing?{token}")["hparams"]["enabled"]
            assert b"password_input" in urllib.request.urlopen(f"{page}data/runs").read()
            (board,) = psutil.Process(process.pid).children()
            everyone = [*board.net_connections(), *psutil.Process(process.pid).net_connections()]
            assert [c.laddr.ip for c in everyone if c.status == "LISTEN"] == ["127.0.0.1"]
            private = Path(board.net_connections("unix")[0].laddr).parent
            assert private.stat().st_mode & 0o077 == 0
        finally:
            process.terminate()
    until(lambda: not is_alive(board.pid))
    assert not private.exists()
