"""Lists the fields that a spec may have. Those of pods come from the Kubernetes client's models.

Each entry of the table lists its fields as `NAME:TYPE`, or as `NAME` alone if any value will do.
A type is one of `PLAIN`, `any`, an entry of the table, a model of the client, `[TYPE]` for a list,
`{TYPE}` for a mapping, or `Object` for a whole Kubernetes object of any kind.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from .kinds import ROLES

_OBJECT_WITH_SPEC = "apiVersion:str kind:str metadata:V1ObjectMeta status spec:"
_TABLE = {
    "TFJob": f"{_OBJECT_WITH_SPEC}TFJobSpec",
    "TFJobSpec": "tfReplicaSpecs:TFRoles runPolicy:RunPolicy successPolicy:str "
    "enableDynamicWorker:bool",
    "TFRoles": " ".join(f"{role}:Replicas" for role in ROLES["TFJob"]),
    "PyTorchJob": f"{_OBJECT_WITH_SPEC}PyTorchJobSpec",
    "PyTorchJobSpec": "pytorchReplicaSpecs:PyTorchRoles runPolicy:RunPolicy nprocPerNode:str "
    "elasticPolicy",
    "PyTorchRoles": " ".join(f"{role}:Replicas" for role in ROLES["PyTorchJob"]),
    "Replicas": "replicas:int restartPolicy:str template:V1PodTemplateSpec",
    "RunPolicy": "cleanPodPolicy:str ttlSecondsAfterFinished:int activeDeadlineSeconds:int "
    "backoffLimit:int suspend:bool managedBy:str schedulingPolicy",
    "TrainJob": f"{_OBJECT_WITH_SPEC}TrainJobSpec",
    "TrainJobSpec": "runtimeRef:RuntimeRef trainer:Trainer initializer labels:{str} "
    "annotations:{str} podSpecOverrides podTemplateOverrides runtimePatches suspend:bool "
    "managedBy:str activeDeadlineSeconds:int",
    "RuntimeRef": "name:str apiGroup:str kind:str",
    "Trainer": "image:str command:[str] args:[str] env:[V1EnvVar] numNodes:int numProcPerNode "
    "resourcesPerNode:V1ResourceRequirements",
    "Job": f"{_OBJECT_WITH_SPEC}V1JobSpec",
    # Katib
    "Experiment": f"{_OBJECT_WITH_SPEC}ExperimentSpec",
    "ExperimentSpec": "objective:Objective algorithm:Algorithm earlyStopping:Algorithm "
    "parameters:[Parameter] trialTemplate:TrialTemplate parallelTrialCount:int maxTrialCount:int "
    "maxFailedTrialCount:int metricsCollectorSpec:CollectorSpec resumePolicy:str nasConfig",
    "Objective": "type:str goal:float objectiveMetricName:str additionalMetricNames:[str] "
    "metricStrategies:[Setting]",
    "Algorithm": "algorithmName:str algorithmSettings:[Setting]",
    "Setting": "name:str value:str",
    "Parameter": "name:str parameterType:str feasibleSpace:FeasibleSpace",
    "FeasibleSpace": "min:str max:str step:str list:[str] distribution:str",
    "TrialTemplate": "retain:bool trialSpec:Object configMap trialParameters:[TrialParameter] "
    "primaryPodLabels:{str} primaryContainerName:str successCondition:str failureCondition:str",
    "TrialParameter": "name:str description:str reference:str",
    "CollectorSpec": "source:CollectorSource collector:Collector",
    "CollectorSource": "httpGet fileSystemPath:FileSystemPath filter:Filter",
    "FileSystemPath": "path:str kind:str format:str",
    "Filter": "metricsFormat:[str]",
    "Collector": "kind:str customCollector:V1Container",
    # Argo, versions 3.7 and 4
    "Workflow": f"{_OBJECT_WITH_SPEC}WorkflowSpec",
    "WorkflowSpec": "entrypoint:str templates:[Template] arguments:Arguments onExit:str "
    "serviceAccountName:str volumes:[V1Volume] nodeSelector:{str} activeDeadlineSeconds affinity "
    "archiveLogs artifactGC artifactRepositoryRef automountServiceAccountToken dnsConfig dnsPolicy "
    "executor executorPlugins hooks hostAliases hostNetwork imagePullSecrets metrics parallelism "
    "podDisruptionBudget podGC podMetadata podPriority podPriorityClassName podResources "
    "podSpecPatch priority resourceClaims retryStrategy schedulerName securityContext shutdown "
    "suspend synchronization templateDefaults tolerations ttlStrategy volumeClaimGC "
    "volumeClaimTemplates workflowMetadata workflowTemplateRef",
    "Template": "name:str container:V1Container dag:Dag steps:[[Task]] resource:ResourceStep "
    "inputs:Arguments volumes:[V1Volume] nodeSelector:{str} activeDeadlineSeconds affinity "
    "annotations archiveLocation automountServiceAccountToken containerSet daemon data executor "
    "failFast hostAliases http initContainers memoize metadata metrics outputs parallelism "
    "pendingTimeout plugin podResources podSpecPatch priority priorityClassName resourceClaims "
    "retryStrategy schedulerName script securityContext serviceAccountName sidecars suspend "
    "synchronization timeout tolerations",
    "Dag": "tasks:[Task] failFast target",
    "Task": "name:str template:str arguments:Arguments depends:str dependencies:[str] when:str "
    "continueOn hooks inline onExit templateRef withItems withParam withSequence",
    "ResourceStep": "action:str manifest:str successCondition:str failureCondition:str flags "
    "manifestFrom mergeStrategy setOwnerReference",
    "Arguments": "parameters:[Argument] artifacts",
    "Argument": "name:str value:str default:str description enum globalName valueFrom",
    "CronWorkflow": f"{_OBJECT_WITH_SPEC}CronWorkflowSpec",
    "CronWorkflowSpec": "workflowSpec:WorkflowSpec schedules:[str] schedule:str timezone:str "
    "suspend:bool concurrencyPolicy:str failedJobsHistoryLimit:int successfulJobsHistoryLimit:int "
    "startingDeadlineSeconds:int stopStrategy when workflowMetadata",
    # What may come with them
    "ConfigMap": "apiVersion:str kind:str metadata:V1ObjectMeta data:{str} binaryData immutable",
    "Secret": "apiVersion:str kind:str metadata:V1ObjectMeta data stringData:{str} type immutable",
    # Submarine
    "SubmarineJob": "name:str librarySpec:Library submitterSpec:Submitter taskSpecs:Tasks",
    "Library": "name:str version:str image:str cmd:str envVars:{str}",
    "Submitter": "type:str configPath:str namespace:str kind:str apiVersion:str",
    "Tasks": " ".join(f"{role}:SubmarineTask" for role in ROLES["TFJob"]).replace("PS", "Ps"),
    "SubmarineTask": "name:str image:str cmd:str envVars:{str} resources:str replicas:int",
    "SubmarineExperiment": "meta:Meta environment:Environment spec:Tasks code:Code "
    "experimentHandlerSpec",
    "Meta": "name:str namespace:str framework:str cmd:str envVars:{str} tags experimentId",
    "Environment": "image:str name:str dockerImage:str description kernelSpec",
    "Code": "syncMode:str url:str git:Git",
    "Git": "url:str branch:str username:str password:str trustCerts:bool",
}
PLAIN = ("str", "int", "float", "bool", "quantity")
ROLE_TYPES = ("TFRoles", "PyTorchRoles", "Tasks")
_RESTART = ("Never", "OnFailure", "Always")
# The words that a field may hold, by its type and name.
CHOICES = {
    ("Replicas", "restartPolicy"): (*_RESTART, "ExitCode"),
    ("V1PodSpec", "restartPolicy"): _RESTART,
    ("V1Container", "imagePullPolicy"): ("Always", "IfNotPresent", "Never"),
    ("RunPolicy", "cleanPodPolicy"): ("None", "Running", "All"),
    ("TFJobSpec", "successPolicy"): ("AllWorkers",),
    ("Objective", "type"): ("minimize", "maximize"),
    ("Parameter", "parameterType"): ("int", "double", "categorical", "discrete"),
    ("FeasibleSpace", "distribution"): ("uniform", "logUniform", "normal", "logNormal"),
    ("ExperimentSpec", "resumePolicy"): ("Never", "LongRunning", "FromVolume"),
    ("Collector", "kind"): (
        "StdOut",
        "File",
        "TensorFlowEvent",
        "Custom",
        "Push",
        "None",
        "PrometheusMetric",
    ),
    ("FileSystemPath", "kind"): ("File", "Directory"),
    ("FileSystemPath", "format"): ("TEXT", "JSON"),
    ("Meta", "framework"): ("TensorFlow", "PyTorch"),
}


@functools.cache
def fields_of(name: str) -> dict[str, str]:
    """Return the fields of a type, each with its own type. If it is empty, any field will do."""
    if name in _TABLE:
        entries = (entry.partition(":") for entry in _TABLE[name].split())
        return {field: field_type or "any" for field, _, field_type in entries}
    return _fields_of_model(name) if "V1" in name else {}


def is_list(type_name: str) -> bool:
    return type_name.startswith("[")


def item_type(type_name: str) -> str:
    """Return the type of the values in a `[TYPE]` or a `{TYPE}`, and "" for any other type."""
    return type_name[1:-1] if type_name.startswith(("[", "{")) else ""


def _fields_of_model(name: str) -> dict[str, str]:
    """Return the fields of one of the Kubernetes client's models."""
    from kubernetes.client import models

    model: Any = getattr(models, name, None)
    fields = {}
    for attribute, client_type in getattr(model, "openapi_types", {}).items():
        field = model.attribute_map[attribute]
        fields[field] = _from_client_type(client_type)
        if field in ("limits", "requests"):  # the client says text, but a number will do too
            fields[field] = fields[field].replace("str", "quantity")
    return fields


def _from_client_type(name: str) -> str:
    """Translate a client's type, whose spelling varies: `list[str]`, `List[str]` and so on."""
    if item := re.fullmatch(r"[lL]ist\[(.*)\]", name):
        return "[" + _from_client_type(item[1]) + "]"
    if item := re.fullmatch(r"[dD]ict.str, (.*).", name):
        return "{" + _from_client_type(item[1]) + "}"
    return name if name in PLAIN or re.fullmatch(r"\w*V1\w+", name) else "any"
