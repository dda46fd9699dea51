"""An administrator's hand on the cluster, and the namespace of a user who has only our Role."""

import contextlib
import functools
import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest
import yaml

from support import kube_api
from support.files import ROOT
from support.upstream import shared
from support.waiting import until

OURS = ["pods", "jobs", "services", "secrets", "configmaps"]
OURS += ["persistentvolumeclaims", "networkpolicies", "cronjobs"]
WORKLOADS = {
    "job": "jobs.batch",
    "tfjob": "tfjobs.kubeflow.org",
    "pytorchjob": "pytorchjobs.kubeflow.org",
    "trainjob": "trainjobs.trainer.kubeflow.org",
}
NODE = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

# Tests run side by side, each in its own namespace. These marks are for those that cannot.
alone = pytest.mark.alone  # it changes the whole cluster
takes_turns = pytest.mark.xdist_group("gpus-and-s3")  # there are few GPUs, and one port for S3


def require_the_whole_cluster():
    assert "PYTEST_XDIST_WORKER" not in os.environ, "Mark this test with `kube.alone`."


def given(name):
    """What the tests are told about their cluster. See docs/testing.md."""
    if not (value := os.environ.get(f"TEST_{name}")):
        (pytest.fail if os.environ.get("TEST_REQUIRE_CLUSTER") else pytest.skip)(
            f"TEST_{name} is not set."
        )
    return value


@contextlib.contextmanager
def schemas(*plurals, group="kubeflow.org", folder=""):
    """Kubeflow's or Argo's real ones, with nothing behind them."""
    require_the_whole_cluster()
    files = [shared(f"kubeflow/crds/{folder}{group}_{plural}.yaml") for plural in plurals]
    sources = [word for file in files for word in ("-f", file)]
    kubectl("create", "--validate=false", *sources)  # or it fetches every schema that there is
    try:
        until(lambda: {*plurals} <= {*kubectl("api-resources", f"--api-group={group}").split()})
        yield
    finally:
        kubectl("delete", *sources)


def kubectl(*arguments, stdin=None):
    command = ["kubectl", "--kubeconfig", given("KUBECONFIG"), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout


def api():
    return kube_api.connect(given("KUBECONFIG"))


def _custom_resources():
    return api().names("customresourcedefinitions")


def served():
    """The engines whose APIs the cluster has."""
    names = _custom_resources()
    return ["job", *(engine for engine, name in WORKLOADS.items() if name in names)]


def has_katib():
    return "experiments.kubeflow.org" in _custom_resources()


def has_argo():
    return "workflows.argoproj.io" in _custom_resources()


def _custom_plurals():
    """Those of the cluster's custom resources that a run makes, owners first."""
    present = {name.partition(".")[0] for name in _custom_resources()}
    made = ["cronworkflows", "workflows", "experiments", "tfjobs", "pytorchjobs", "trainjobs"]
    return [plural for plural in made if plural in present]


@functools.cache
def _server():
    admin = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
    return admin["clusters"][0]["cluster"]


def make(kind, name, api="v1", **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **fields}


class Namespace:
    def __init__(self, folder):
        self.name, self.kubeconfig = f"mltrain-test-{secrets.token_hex(3)}", folder / "kubeconfig"
        self.role = yaml.safe_load((ROOT / "docs/role.yaml").read_text())
        self._not_ours = ["configmaps/kube-root-ca.crt"]
        self._cluster_wide = [("namespaces", self.name)]
        binding = {
            "roleRef": {"kind": "Role", "name": "mltrain"},
            "subjects": [{"kind": "ServiceAccount", "name": "user", "namespace": self.name}],
        }
        namespace = make("Namespace", self.name)
        # As Kubeflow's profiles have it.
        namespace["metadata"]["labels"] = {
            "pod-security.kubernetes.io/enforce": "baseline",
            "katib.kubeflow.org/metrics-collector-injection": "enabled",
        }
        api().create("namespaces", None, namespace)
        api().create("serviceaccounts", self.name, make("ServiceAccount", "user"))
        api().create("roles", self.name, self.role)
        binding = make("RoleBinding", "user", self.role["apiVersion"], **binding)
        api().create("rolebindings", self.name, binding)
        # Until its controller has made this account, the namespace refuses pods.
        until(lambda: "default" in api().names("serviceaccounts", self.name))
        self.cluster = _server()
        self.token = self.new_token()
        self.write_kubeconfig()

    def new_token(self):
        return api().create("serviceaccounts/user/token", self.name, {})["status"]["token"]

    def write_kubeconfig(self, **cluster):
        context = {"cluster": "test", "user": "user", "namespace": self.name}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": self.cluster | cluster}],
            "users": [{"name": "user", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        draft = self.kubeconfig.with_suffix(".new")
        draft.write_text(json.dumps(config))
        draft.replace(self.kubeconfig)

    def kubectl(self, *arguments, **keywords):
        return kubectl("--namespace", self.name, *arguments, **keywords)

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(objects))

    def get(self, plural, selector=""):
        return api().get(plural, self.name, selector)

    def withhold(self, resource, verb):
        for rule in self.role["rules"]:
            if resource in rule["resources"]:
                rule["verbs"].remove(verb)
        self.apply(self.role | {"rules": [rule for rule in self.role["rules"] if rule["verbs"]]})

    def pods(self, part="training"):
        return self.get("pods", f"jupyter-mltrain/part={part}")

    def pod_of(self, replica):
        """Its live pod, under any engine."""
        role, _, index = replica.rpartition("-")
        for pod in self.pods():
            marks = pod["metadata"]["labels"] | pod["metadata"].get("annotations", {})
            number = marks.get("training.kubeflow.org/replica-index")
            number = number or marks["batch.kubernetes.io/job-completion-index"]
            is_it = (marks["jupyter-mltrain/role"], number) == (role, index)
            is_staying = "deletionTimestamp" not in pod["metadata"]
            if is_it and is_staying and pod["status"]["phase"] == "Running":
                return pod["metadata"]["name"]
        return None

    def evict(self, pod):
        api().create(f"pods/{pod}/eviction", self.name, make("Eviction", pod, "policy/v1"))

    def open_gate(self, *replicas, name="/tmp/go"):
        for replica in replicas:
            self.kubectl("exec", until(lambda r=replica: self.pod_of(r)), "--", "touch", name)

    def leftovers(self):
        names = [
            f"{plural}/{name}"
            for plural in (*OURS, *_custom_plurals())
            for name in api().names(plural, self.name)
        ]
        return [name for name in names if name not in self._not_ours]

    def add_claim(self, name, mode="ReadWriteMany"):
        """Shared between pods. Return its folder on this machine."""
        self._not_ours.append(f"persistentvolumeclaims/{name}")
        folder = self._add_volume(name, "", mode)
        wanted = {"resources": {"requests": {"storage": "1Gi"}}, "storageClassName": ""}
        spec = {"accessModes": [mode], "volumeName": folder.name, **wanted}
        self.apply(make("PersistentVolumeClaim", name, spec=spec))
        self.kubectl("wait", f"pvc/{name}", "--for=jsonpath={.status.phase}=Bound")
        return folder

    def add_quota(self, hard):
        self.apply(make("ResourceQuota", "team", spec={"hard": hard}))
        until(lambda: self.get("resourcequotas")[0].get("status", {}).get("used"))

    def add_pod_rule(self, name, expression, refused):
        """Have the API server refuse pods for which a CEL expression is false, as `refused` is."""
        name, group = f"{self.name}-{name}", "admissionregistration.k8s.io/v1"
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        policy = {
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
                "resourceRules": [pods | {"operations": ["CREATE"]}],
            },
            "validations": [{"expression": expression, "message": "It breaks a rule."}],
        }
        binding = {"policyName": name, "validationActions": ["Deny"]}
        for plural, kind, spec in (
            ("validatingadmissionpolicies", "ValidatingAdmissionPolicy", policy),
            ("validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding", binding),
        ):
            self._cluster_wide.append((plural, name))
            api().create(plural, None, make(kind, name, group, spec=spec))

        def is_in_force():
            spec = {"containers": [{"name": "main", "image": "none"}], **refused}
            try:
                api().create("pods?dryRun=All", self.name, make("Pod", "probe", spec=spec))
            except AssertionError as refusal:
                return name in str(refusal)
            return False

        until(is_in_force)

    def add_default_storage_class(self):
        require_the_whole_cluster()
        storage = make(
            "StorageClass", self.name, "storage.k8s.io/v1", provisioner="test.local/none"
        )
        storage["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
        self._cluster_wide.append(("storageclasses", self.name))
        self.apply(storage)
        return self._add_volume("default", self.name, "ReadWriteOnce")

    def _add_volume(self, name, storage_class, mode):
        folder = Path(given("VOLUMES"), f"{self.name}-{name}")
        folder.mkdir()
        spec = {"capacity": {"storage": "20Gi"}, "hostPath": {"path": str(folder)}}
        spec |= {"accessModes": [mode], "storageClassName": storage_class}
        self._cluster_wide.append(("persistentvolumes", folder.name))
        self.apply(make("PersistentVolume", folder.name, spec=spec))
        return folder

    def remove(self):
        # The next test needs the GPUs before the namespace's controller gets round to it.
        at_once = "?gracePeriodSeconds=1&propagationPolicy=Background"
        for plural in (*_custom_plurals(), "jobs", "pods"):
            api().request("DELETE", kube_api.path_of(plural, self.name) + at_once)
        for plural, name in self._cluster_wide:
            api().request("DELETE", f"{kube_api.path_of(plural)}/{name}")


def nodes():
    return api().names("nodes")


def removable_nodes():
    """Those that a test can cut off, which only the test cluster has."""
    return [name for name in nodes() if name != "node"] if os.environ.get("TEST_VOLUMES") else []


def wait_until_usable(node):
    until(lambda: not api().request("GET", f"/api/v1/nodes/{node}")["spec"].get("taints"))


def placed(among=None, apart=False):
    """A pod spec that keeps a job's replicas to these nodes, or each on a node of its own."""
    affinity = {}
    if apart:
        peers = {"labelSelector": {"matchLabels": {"jupyter-mltrain/part": "training"}}}
        term = peers | {"matchLabelKeys": ["jupyter-mltrain/run"], "topologyKey": NODE}
        affinity["podAntiAffinity"] = {REQUIRED: [term]}
    if among:
        named = {"matchExpressions": [{"key": NODE, "operator": "In", "values": among}]}
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [named]}}
    return {"affinity": affinity}


def finding(run, code):
    """Wait for it."""

    def look():
        is_over = run.status.is_final
        found = next((each for each in run.findings if each.code == code), None)
        assert found or not is_over, run.findings
        return found

    return until(look)
