"""Small specs of our own, to be spoilt one thing at a time."""

import copy

import yaml

import jupyter_mltrain as mlt

TFJOB = """\
# Trains the digits.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: digits
spec:
  runPolicy:
    backoffLimit: 2
  tfReplicaSpecs:
    Worker:
      replicas: 2  # one for each GPU
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: tensorflow
              image: "team/digits:1"
              command: ["python", "train.py", "--epochs", "3", "--rate=0.10"]
              env:
                - name: SEED
                  value: "7"
"""

# It prints as Keras does, and its best batch size is 18.
PRINTS_LIKE_KERAS = """\
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--batch_size", type=int, default=18)
size = parser.parse_known_args()[0].batch_size
for epoch in (1, 2, 3):
    print(f"Epoch {epoch}/3")
    loss = (abs(size - 18) + 1) / epoch / 1e4
    print(f"1/2 - loss: 9.0\\r2/2 - 0s - loss: {loss / 2:.4e} - val_loss: {loss:.4e}")
"""


def role(command, count=1, name="tensorflow", image="team/digits:1", **container):
    pod = {"containers": [{"name": name, "image": image, "command": command, **container}]}
    pod["terminationGracePeriodSeconds"] = 1
    return {"replicas": count, "restartPolicy": "Never", "template": {"spec": pod}}


def python(code):
    return ["python3", "-u", "-c", code]


def tfjob(name="digits", **roles):
    head = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": {"name": name}}
    return head | {"spec": {"tfReplicaSpecs": roles}}


def pytorchjob(**roles):
    return tfjob() | {"kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": roles}}


def experiment(worker, collector=None, metric="val_loss", **spec):
    """Over `batch_size`, 17 to 19, which the worker gets as `${trialParameters.size}`."""
    job = tfjob(Worker=worker)
    del job["metadata"]
    space = {"min": "17", "max": "19"}
    spec = {
        "objective": {"type": "minimize", "objectiveMetricName": metric},
        "algorithm": {"algorithmName": "grid"},
        "parameters": [{"name": "batch_size", "parameterType": "int", "feasibleSpace": space}],
        "maxTrialCount": 3,
        "parallelTrialCount": 2,
        "maxFailedTrialCount": 2,
        **({"metricsCollectorSpec": collector} if collector else {}),
        "trialTemplate": {
            "primaryContainerName": "tensorflow",
            "trialParameters": [{"name": "size", "reference": "batch_size"}],
            "trialSpec": job,
        },
        **spec,
    }
    head = {"apiVersion": "kubeflow.org/v1beta1", "kind": "Experiment"}
    return head | {"metadata": {"name": "tune"}, "spec": spec}


def collector(kind, path, **more):
    place = {"path": path, "kind": "File" if kind == "File" else "Directory"}
    return {"collector": {"kind": kind}, "source": {"fileSystemPath": place, **more}}


def submarine_job(cmd, image="team/digits:1"):
    return {
        "name": "digits",
        "librarySpec": {"name": "TensorFlow", "image": image, "cmd": cmd},
        "submitterSpec": {"type": "k8s", "kind": "TFJob", "apiVersion": "kubeflow.org/v1"},
        "taskSpecs": {"Worker": {"replicas": 2, "resources": "cpu=100m,memory=200M"}},
    }


def submarine_experiment(cmd):
    return {
        "meta": {"name": "Digits", "framework": "TensorFlow", "cmd": cmd},
        "environment": {"image": "team/digits:1"},
        "spec": {"Worker": {"replicas": 1, "resources": "cpu=1,memory=200M"}},
    }


def changed(spec, path, value):
    """A copy. None removes the field."""
    node = spec = yaml.safe_load(spec) if isinstance(spec, str) else copy.deepcopy(spec)
    *above, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    for step in above:
        node = node[step] if isinstance(step, int) else node.setdefault(step, {})
    node[last] = value
    if value is None:
        del node[last]
    return spec


def planned(capsys, spec, **options):
    """The objects that `--dry-run` prints."""
    capsys.readouterr()
    mlt.apply(spec, dry_run=True, **options)
    return list(yaml.safe_load_all(capsys.readouterr().out))


def found(spec, *severities, **options):
    report = mlt.doctor(spec, **options)
    return {
        f.code: f for f in report.findings if f.severity in (severities or ("error", "warning"))
    }
