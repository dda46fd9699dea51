"""Tests the Experiments that we write, and the reading of traces of a real Katib."""

import json

import pytest
import yaml
from support.replays import ExperimentReplay

import jupyter_mltrain as mlt

FLOATS = {"x": "0.0..1.0", "y": "0.0..1.0"}


@pytest.fixture
def plan(capsys):
    """Return a function that gives the first document in the dry run of a search."""

    def first_document(params, name="tune", **options):
        options = {"minimize": "val_loss", "on": "cluster", "dry_run": True, **options}
        mlt.experiment(f"print({', '.join(params)})", name, params=params, **options)
        return next(yaml.safe_load_all(capsys.readouterr().out))

    return first_document


def test_case_002_becomes_an_experiment_that_can_end(plan):
    spec = plan({"batch_size": "16..20"}, algorithm="random", trials=10, gpus=1)["spec"]
    template = spec["trialTemplate"]
    pod = template["trialSpec"]["spec"]["tfReplicaSpecs"]["Worker"]["template"]
    [container] = pod["spec"]["containers"]

    assert spec["objective"] == {"type": "minimize", "objectiveMetricName": "val_loss"}
    assert (spec["maxTrialCount"], spec["parallelTrialCount"]) == (5, 1)
    assert spec["algorithm"]["algorithmName"] == "grid"  # Katib's `random` would repeat points
    assert spec["parameters"][0]["feasibleSpace"] == {"min": "16", "max": "20", "step": "1"}
    assert spec["metricsCollectorSpec"]["collector"] == {"kind": "File"}
    assert (template["trialSpec"]["kind"], template["retain"]) == ("TFJob", True)
    assert template["primaryContainerName"] == container["name"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert pod["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    for parameter in template["trialParameters"]:
        assert f"${{trialParameters.{parameter['name']}}}" in json.dumps(container["env"])


def test_names_and_values_are_made_safe_for_katib(plan):
    experiment = plan({"x": ['say "hi"', "a\\b"]}, "a" * 40, minimize="val/loss", parallel=9)

    assert len(experiment["metadata"]["name"]) == 40
    assert experiment["spec"]["parameters"][0]["feasibleSpace"]["list"] == ["choice-1", "choice-2"]
    assert experiment["spec"]["objective"]["objectiveMetricName"] == "val_loss"
    assert experiment["spec"]["parallelTrialCount"] == 2


@pytest.mark.parametrize(
    ("params", "options", "words"),
    [
        (FLOATS, {"early_stop": "hyperband"}, "--early-stop"),
        (FLOATS, {"algorithm": "bayesian"}, "log scale"),
        ({"x": "1e-3..1:log"}, {"algorithm": "sobol"}, "log scale"),
        ({"x": "0.0..1.0"}, {"algorithm": "cmaes"}, "two ranges"),
        ({"x": "1..50"}, {}, "twice"),
        (FLOATS, {"env": {"A": "${trialParameters.x}"}}, "replace the text"),
    ],
)
def test_what_katib_would_mean_otherwise_goes_to_optuna_or_is_refused(plan, params, options, words):
    assert plan(params, **options)["kind"] == "TFJob"
    with pytest.raises(mlt.Error, match=words) as caught:
        plan(params, engine="katib", **options)
    assert "--engine optuna" in caught.value.hint


@pytest.mark.parametrize(
    "trace",
    [
        "002-mended",
        "file-collector",
        "indexed-job-trials",
        "empty-trials",
        "goal-reached",
        "resumed",
    ],
)
def test_a_healthy_search_raises_nothing(trace):
    replay = ExperimentReplay(trace)

    assert replay.report.is_over
    assert replay.report.failure is None
    assert replay.blocking_findings == {}
    assert set(replay.statuses) == {"Succeeded"}
    assert all(
        replay.search.objective.metric in metrics.points for metrics, _ in replay.last_events
    )


@pytest.mark.parametrize(
    ("trace", "code", "words"),
    [
        ("002-sidecar-never-exits", "sidecar", "`istio-proxy`"),
        ("002-no-collector-injected", "katib-stuck", "has no metrics collector"),
        ("collector-starts-late", "katib-stuck", "collector has failed"),
        ("trial-deleted", "katib-stuck", "has been deleted"),
    ],
)
def test_a_search_that_hangs_says_why(trace, code, words):
    replay = ExperimentReplay(trace)

    assert not replay.report.is_over
    assert words in replay.blocking_findings[code]


@pytest.mark.parametrize(
    ("trace", "code", "words"),
    [
        ("002-as-written", "no-objective", "found no `val_loss`"),
        ("002-default-filter", "no-objective", "found no `val_loss`"),
        ("all-trials-fail", "replica-lost", "exited with status 1"),
        ("quoted-command", "replica-lost", "exited with status 2"),
        ("trial-ends-before-collector", "katib-stuck", "collector has failed"),
    ],
)
def test_every_trial_failed_whatever_katib_says(trace, code, words):
    replay = ExperimentReplay(trace)

    assert replay.report.is_over
    assert set(replay.statuses) == {"Failed"}
    assert replay.failures[0].code == code
    assert words in replay.failures[0].message


def test_the_trial_that_katib_ranked_first_for_nan_has_failed():
    replay = ExperimentReplay("nan")

    assert [failure.code for failure in replay.failures] == ["not-finite"]
    assert replay.statuses.count("Succeeded") == 2


def test_an_early_stopped_trial_is_pruned_and_a_deleted_pod_fails_only_its_own():
    assert set(ExperimentReplay("median-stop").statuses) == {"Succeeded", "Pruned"}
    assert ExperimentReplay("trial-pod-deleted").statuses[:2] == ["Failed", "Succeeded"]


def test_the_reason_for_a_failed_algorithm_is_taken_from_its_suggestion():
    report = ExperimentReplay("bad-setting").report

    assert report.is_over
    assert "Max Trial Count: 9" in report.failure.message
