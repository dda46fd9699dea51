"""The administrator's connection to the API server. Starting `kubectl` for each look costs more."""

import functools
import json

import urllib3
from kubernetes import client, config

# By the resource's plural. The rest are in the core group.
_GROUPS = {
    "jobs": "batch/v1",
    "cronjobs": "batch/v1",
    "networkpolicies": "networking.k8s.io/v1",
    "roles": "rbac.authorization.k8s.io/v1",
    "rolebindings": "rbac.authorization.k8s.io/v1",
    "storageclasses": "storage.k8s.io/v1",
    "validatingadmissionpolicies": "admissionregistration.k8s.io/v1",
    "validatingadmissionpolicybindings": "admissionregistration.k8s.io/v1",
    "customresourcedefinitions": "apiextensions.k8s.io/v1",
    "tfjobs": "kubeflow.org/v1",
    "pytorchjobs": "kubeflow.org/v1",
    "trainjobs": "trainer.kubeflow.org/v1alpha1",
    "experiments": "kubeflow.org/v1beta1",
    "workflows": "argoproj.io/v1alpha1",
    "cronworkflows": "argoproj.io/v1alpha1",
}
_ONLY_NAMES = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Api:
    def __init__(self, kubeconfig):
        self._settings = client.Configuration()
        config.load_kube_config(kubeconfig, client_configuration=self._settings)
        self._pool = client.rest.RESTClientObject(self._settings).pool_manager

    def get(self, plural, namespace=None, selector=""):
        path = f"{path_of(plural, namespace)}?labelSelector={selector}"
        return self.request("GET", path)["items"]

    def names(self, plural, namespace=None):
        listing = self.request("GET", path_of(plural, namespace), accept=_ONLY_NAMES)
        return [item["metadata"]["name"] for item in listing["items"] or ()]

    def create(self, plural, namespace, body):
        return self.request("POST", path_of(plural, namespace), body)

    def request(self, method, path, body=None, accept="application/json"):
        headers = {"Accept": accept, "Content-Type": "application/json"}
        for login in self._settings.auth_settings().values():
            headers[login["key"]] = login["value"]
        response = self._pool.request(
            method,
            self._settings.host + path,
            body=None if body is None else json.dumps(body),
            headers=headers,
            retries=urllib3.Retry(3, allowed_methods=None),  # the server may have been restarted
        )
        assert response.status < 300, response.data.decode()
        return json.loads(response.data)


@functools.cache
def connect(kubeconfig):
    return Api(kubeconfig)


def path_of(plural, namespace=None):
    root = f"/apis/{_GROUPS[plural]}" if plural in _GROUPS else "/api/v1"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"
