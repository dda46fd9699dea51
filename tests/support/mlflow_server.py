"""A real MLflow server and a receiver of alerts, both on loopback."""

import contextlib
import http.server
import json
import os
import socket
import subprocess
import sys
import threading
import urllib.request

from support.waiting import until


class MLflow:
    """It has an address before it is started, so that a test can find it down."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self._port = unused.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self._folder = folder
        self._process = None

    def start(self):
        if self._process:
            return
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1"]
        command += [f"--port={self._port}", "--backend-store-uri=sqlite:///mlflow.db"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
        env |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self._process = subprocess.Popen(
            command, cwd=self._folder, env=env, process_group=0, stdout=subprocess.DEVNULL
        )
        until(self._is_up)

    def stop(self):
        if self._process:
            os.killpg(self._process.pid, 9)
            self._process.wait()

    def runs(self, experiment):
        """The runs of an experiment, by name, each with its `status`, `tags`, `params` and `id`."""
        found = self._call("experiments/search", max_results=1000)["experiments"]
        ids = [each["experiment_id"] for each in found if each["name"] == experiment]
        runs = self._call("runs/search", experiment_ids=ids).get("runs", []) if ids else []
        by_name = {run["info"]["run_name"]: _flattened(run) for run in runs}
        assert len(by_name) == len(runs), "A run has been recorded twice."
        return by_name

    def curve(self, run, metric):
        route = f"metrics/get-history?run_id={run['id']}&metric_key={metric}&max_results=25000"
        return sorted(
            (each["step"], each["value"]) for each in self._call(route).get("metrics", [])
        )

    def artifacts(self, run):
        return [each["path"] for each in self._call(f"artifacts/list?run_id={run['id']}")["files"]]

    def _call(self, route, **body):
        request = urllib.request.Request(
            f"{self.url}/api/2.0/mlflow/{route}",
            json.dumps(body).encode() if body else None,
            {"Content-Type": "application/json"},
        )
        return json.load(urllib.request.urlopen(request))

    def _is_up(self):
        assert self._process.poll() is None, "MLflow's server has ended."
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"{self.url}/health")


def _flattened(run):
    pairs = {
        part: {each["key"]: each["value"] for each in run["data"].get(part, [])}
        for part in ("tags", "params", "metrics")
    }
    return {"id": run["info"]["run_id"], "status": run["info"]["status"], **pairs}


class Alerts(http.server.ThreadingHTTPServer):
    """Takes what Apprise posts to `url`, unless `is_refusing`."""

    SECRET = "hook-0123456789"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.url = f"json://127.0.0.1:{self.server_port}/{self.SECRET}"
        self.received = []
        self.is_refusing = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def about(self, name):
        return until(lambda: [each for each in self.received if name in each["title"]])


class _Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_refusing = self.server.is_refusing
        if not is_refusing:
            self.server.received.append(alert)
        self.send_response(503 if is_refusing else 200)
        self.end_headers()

    def log_message(self, *_):
        pass
