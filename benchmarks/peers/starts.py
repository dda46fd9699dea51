"""The seconds until a job's first line, by when its framework is there.

Run it as `starts ray|ray-torch|kubeflow`. It times a second job, as ours is warm too.
"""

from __future__ import annotations

import importlib
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def first_line(config: dict[str, str]) -> None:
    """Both peers hand a function its arguments as one dictionary."""
    import os
    import pathlib
    import time

    import tensorflow as tf

    if "TF_CONFIG" in os.environ:
        tf.distribute.MultiWorkerMirroredStrategy()
    pathlib.Path(config["folder"], str(time.time())).touch()


def first_line_of_pytorch(config: dict[str, str]) -> None:
    Path(config["folder"], str(time.time())).touch()


def start_ray() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Ray asks cloud metadata addresses. Run it in a network with only loopback.")
    import ray

    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")


def ray_train(module: str, trainer: str, code: Callable[..., None]) -> Callable[[str], object]:
    start_ray()
    from ray.train import RunConfig, ScalingConfig

    trainer_class = getattr(importlib.import_module(f"ray.train.{module}"), trainer)
    return lambda folder: trainer_class(
        code,
        train_loop_config={"folder": folder},
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(Path.cwd() / "ray")),
    ).fit()


def kubeflow() -> Callable[[str], object]:
    """It has one process. It is spared installing PyTorch, which it would do for each job."""
    from kubeflow.trainer import CustomTrainer, LocalProcessBackendConfig, TrainerClient
    from kubeflow.trainer.backends.localprocess.constants import local_runtimes

    [runtime] = local_runtimes
    runtime.trainer.packages, runtime.trainer.framework = ["pip"], "tensorflow"
    client = TrainerClient(LocalProcessBackendConfig())
    env = {"PYTHONPATH": next(path for path in sys.path if path.endswith("site-packages"))}

    def run(folder: str) -> None:
        trainer = CustomTrainer(first_line, {"folder": folder}, env=env)
        name = client.train(runtime.name, trainer=trainer)
        job = client.wait_for_job_status(name, {"Complete", "Failed"}, polling_interval=1)
        if job.status == "Failed":
            sys.exit("\n".join(client.get_job_logs(name)))

    return run


if __name__ == "__main__":
    peers: dict[str, Callable[[], Callable[[str], object]]] = {
        "ray": lambda: ray_train("tensorflow", "TensorflowTrainer", first_line),
        "ray-torch": lambda: ray_train("torch", "TorchTrainer", first_line_of_pytorch),
        "kubeflow": kubeflow,
    }
    run = peers[sys.argv[1]]()
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            start = time.time()
            run(folder)
            seconds = max(float(path.name) for path in Path(folder).iterdir()) - start
    print(seconds)
