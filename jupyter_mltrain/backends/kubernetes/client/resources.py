"""Names the kinds of object that we use. Objects are plain dicts, as the server sends them.

The kinds of the training operators are in `objects.workloads`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

Object = dict[str, Any]


class Resource(NamedTuple):
    """A kind of object, as the API names it."""

    api_version: str
    plural: str
    kind: str

    @property
    def group(self) -> str:
        """The API group, which is empty for the core one."""
        return self.api_version.rpartition("/")[0]

    @property
    def root(self) -> str:
        """The path of the API that serves it."""
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"


PODS = Resource("v1", "pods", "Pod")
EVENTS = Resource("v1", "events", "Event")
SECRETS = Resource("v1", "secrets", "Secret")
SERVICES = Resource("v1", "services", "Service")
SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts", "ServiceAccount")
CONFIG_MAPS = Resource("v1", "configmaps", "ConfigMap")
CLAIMS = Resource("v1", "persistentvolumeclaims", "PersistentVolumeClaim")
QUOTAS = Resource("v1", "resourcequotas", "ResourceQuota")
JOBS = Resource("batch/v1", "jobs", "Job")
CRON_JOBS = Resource("batch/v1", "cronjobs", "CronJob")
POLICIES = Resource("networking.k8s.io/v1", "networkpolicies", "NetworkPolicy")
EXPERIMENTS = Resource("kubeflow.org/v1beta1", "experiments", "Experiment")
TRIALS = Resource("kubeflow.org/v1beta1", "trials", "Trial")
SUGGESTIONS = Resource("kubeflow.org/v1beta1", "suggestions", "Suggestion")
WORKFLOWS = Resource("argoproj.io/v1alpha1", "workflows", "Workflow")
CRON_WORKFLOWS = Resource("argoproj.io/v1alpha1", "cronworkflows", "CronWorkflow")
