"""On a cluster: start-up beside a hand-written Job, and empty runs. `make bench`."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kubernetes import client, config
from measuring import Kernel, empty_home, kernel, report
from pipelines import CHAIN
from support import kube

import jupyter_mltrain as mlt

ROUNDS = 7
FIRST_LINE = "import time; print('first line at', time.time())"
# Either way, the clock stops when the workers have found each other and can train.
JOIN = {
    "plain": """
import socket, time
while True:
    try:
        socket.gethostbyname(peers[0]); break
    except OSError:
        time.sleep(0.1)
""",
    "tensorflow": """
import json, os, keras, tensorflow as tf
task = {"type": "worker", "index": int(os.environ["JOB_COMPLETION_INDEX"])}
cluster = {"worker": [f"{peer}:2222" for peer in peers]}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
tf.distribute.MultiWorkerMirroredStrategy()
""",
}
TROUBLES: dict[str, dict[str, Any]] = {
    "too-few-gpus": {"gpus": 9},
    "missing-claim": {"volume": "absent:/data"},
    "missing-secret": {"secret": "absent"},
    "image-pull": {"image": "127.0.0.1:1/absent:1"},
    "queued": {"queue": "team"},
}


def latest_first_line(log: str) -> float:
    return max(map(float, re.findall(r"first line at ([\d.]+)", log)))


def by_hand(namespace: Any, image: str, name: str) -> float:
    code = f"peers = ['{name}-0.{name}', '{name}-1.{name}']\n{JOIN[image]}\n{FIRST_LINE}"
    container = {"name": "main", "image": kube.given(f"IMAGE_{image.upper()}")}
    pod = {"restartPolicy": "Never", "subdomain": name}
    template = {"spec": {**pod, "containers": [{**container, "command": ["python3", "-c", code]}]}}
    job = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": template}
    service = {
        "clusterIP": "None",
        "selector": {"job-name": name},
        "publishNotReadyAddresses": True,
    }
    api = config.new_client_from_config(os.environ["KUBECONFIG"])
    core, batch = client.CoreV1Api(api), client.BatchV1Api(api)
    start = time.time()
    core.create_namespaced_service(namespace.name, kube.make("Service", name, spec=service))
    batch.create_namespaced_job(namespace.name, kube.make("Job", name, "batch/v1", spec=job))
    namespace.kubectl("wait", f"job/{name}", "--for=condition=Complete", "--timeout=120s")
    return latest_first_line(namespace.kubectl("logs", "-l", f"job-name={name}")) - start


def by_cell(run: Kernel, image: str, more: str = "--workers 2") -> float:
    options = f"--on cluster --engine job --image {kube.given(f'IMAGE_{image.upper()}')} {more}"
    start = time.time()
    run(f"%%tfjob {options} --as run\n{FIRST_LINE}  # edited at {start}")
    return latest_first_line(run("result = run.logs()")) - start


def kept_warm(run: Kernel) -> None:
    for image, workers in itertools.product(JOIN, (1, 2)):
        options = f"--workers {workers} --keep-warm 10m"
        _, *seconds = (rested(by_cell, run, image, options) for _ in range(1 + ROUNDS))
        report(f"to the first line, kept warm, {image}, --workers {workers}", seconds)
    run("%mltrain clean")


def until_explained(code: str, options: dict[str, Any]) -> float:
    start = time.time()
    run = mlt.tfjob("pass", on="cluster", **{"image": kube.given("IMAGE_PLAIN"), **options})
    kube.finding(run, code)
    seconds = time.time() - start
    run.delete()
    return seconds


def empty_trials(run: Kernel, engine: str) -> float:
    options = f"--on cluster --engine {engine} --image {kube.given('IMAGE_PLAIN')}"
    start = time.time()
    run(f"%%experiment {options} --minimize x --param x=0.0..1.0 --trials 8\nprint(x)")
    return time.time() - start


def empty_steps(run: Kernel, engine: str, store: str) -> float:
    for cell in CHAIN:
        run(cell)
    start = time.time()
    options = f"--on cluster --engine {engine} --image {kube.given('IMAGE_PLAIN')} {store}"
    run(f"%pipeline {options} --no-cache")
    return time.time() - start


def rested(measure: Callable[..., float], *arguments: Any) -> float:
    time.sleep(3)  # the kubelet is still clearing the last pods away
    return measure(*arguments)


def main() -> None:
    with empty_home():
        namespace = kube.Namespace(Path.cwd())
        os.environ["KUBECONFIG"] = str(namespace.kubeconfig)
        try:
            for image in JOIN:
                times: dict[str, list[float]] = {"by hand": [], "first cell": [], "later cell": []}
                for number in range(ROUNDS):
                    times["by hand"].append(rested(by_hand, namespace, image, f"{image}-{number}"))
                    with kernel() as run:
                        run("%load_ext jupyter_mltrain")
                        times["first cell"].append(rested(by_cell, run, image))
                        times["later cell"].append(rested(by_cell, run, image))
                for way, seconds in times.items():
                    report(f"to the first line, 2 pods, {image}, {way}", seconds)
            with kernel() as run:
                run("%load_ext jupyter_mltrain")
                kept_warm(run)
                for engine in ["optuna", *["katib"] * kube.has_katib()]:
                    seconds = [rested(empty_trials, run, engine) for _ in range(3)]
                    report(f"8 empty trials in sequence, {engine}", seconds)
                namespace.add_claim("shared")
                ways = {"direct": "", **({"argo": "--store shared"} if kube.has_argo() else {})}
                for engine, store in ways.items():
                    seconds = [rested(empty_steps, run, engine, store) for _ in range(3)]
                    report(f"5 empty steps in a chain, {engine}", seconds)
            for code, options in TROUBLES.items():
                report(f"to `{code}`", [until_explained(code, options) for _ in range(ROUNDS)])
        finally:
            namespace.remove()


if __name__ == "__main__":
    main()
