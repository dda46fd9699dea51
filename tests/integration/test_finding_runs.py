"""Tags, and the list of runs: its filter, its order and its frame."""

import datetime
import json
import math

import pytest
from stored.homes import unpack
from support.commands import mltrain

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


def train(lr=0.1, size=3, optimizer="adam"):
    if lr > 1:
        raise ValueError("it has diverged")
    mlt.log(auc=1 - lr)


def tune(depth):
    mlt.log(recall=depth / 10)
    return {"auc": 0.5 + depth / 100}


def fit():
    mlt.log(loss=2.0)
    return {"rows": 7}


def check(rows):
    mlt.log(loss=3.0)
    return {"auc": 0.45}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, plain_python):
    """Runs of every kind in a home of their own, by job."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLTRAIN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.chdir(tmp_path_factory.mktemp("work"))
        started = {
            "good": mlt.tfjob(train, "good", tag=["baseline", "v2"], description="The first try"),
            "worse": mlt.tfjob(train, "worse", set={"lr": 0.3, "optimizer": "sgd"}),
            "broken": mlt.tfjob(train, "broken", set={"lr": 2.0}),
            "search": mlt.experiment(tune, "search", maximize="auc", params={"depth": [1, 2]}),
            "nightly": mlt.pipeline([fit, check], "nightly", tag="nightly"),
        }
        for job, run in started.items():
            if job != "broken":
                run.wait()
        with pytest.raises(mlt.RunFailed):
            started["broken"].wait()
        yield started
        mltrain("clean")


def jobs(words):
    return {run.name.split("-")[0] for run in mlt.runs(filter=words)}


def listed(*arguments):
    return [run["job"] for run in json.loads(mltrain("list", "--json", *arguments).stdout)]


def test_runs_are_filtered_by_status_tag_date_parameter_and_metric(runs):
    yesterday = datetime.date.today() - datetime.timedelta(days=1)
    expected = {
        "failed": {"broken"},
        "diverged": {"broken"},
        "first try": {"good"},
        "status!=succeeded": {"broken"},
        "tag=baseline": {"good"},
        "tag=base": set(),
        "tag!=v2 succeeded": {"worse", "search", "nightly"},
        "0.2<lr<1": {"worse"},
        "sgd": {"worse"},
        "params.size=3, auc>0.8": {"good"},
        "auc<0.6": {"search", "nightly"},
        "depth=2 recall=0.2": {"search"},
        "loss=3 fit.loss=2": {"nightly"},
        f"created>={yesterday} age<1d size>1kB size<10 MB": set(runs),
        f"finished<{yesterday} 23:00": set(),
    }
    assert {words: jobs(words) for words in expected} == expected


def test_the_list_sorts_and_shows_what_was_asked_for(runs):
    assert listed("--sort", "auc", "--reverse") == ["good", "worse", "search", "nightly", "broken"]
    assert listed("--tag", "nightly") == ["nightly"]

    heading, *rows = mltrain("list", "--filter", "auc<0.8", "--sort", "lr").stdout.splitlines()
    assert heading.split()[-5:] == ["SIZE", "TAGS", "auc", "lr", "METRICS"]
    assert rows[0].split()[-4:] == ["kB", "0.7", "0.3", "auc=0.7"]
    assert "auc=0.45" in next(row for row in rows if "nightly" in row)
    assert "Did you mean `auc`?" in mltrain("list", "--filter", "aucc>0.5", status=2).stderr


def test_the_frame_has_a_column_for_each_parameter_and_metric(runs):
    frame = mlt.runs_dataframe().set_index("job")

    assert list(frame.index) == list(reversed(runs))
    assert list(frame.auc.dropna()) == [0.45, 0.52, 0.7, 0.9]
    assert list(frame.loc["good", ["status", "tags", "lr", "params.size"]]) == [
        "Succeeded",
        ["baseline", "v2"],
        0.1,
        3,
    ]
    assert math.isnan(frame.lr["nightly"])
    assert (frame.finished > frame.created).all()
    assert list(mlt.runs_dataframe("worse")["name"]) == [runs["worse"].name]
    assert list(mlt.runs_dataframe("nothing")["name"]) == []


def test_tags_can_be_changed_and_a_clone_has_its_own(runs):
    run = runs["worse"]
    run.tag("best", "über", "best")
    assert mltrain("tag", "worse", "best", "--remove").stdout == f"{run.name}: über\n"
    assert (run.tags, jobs("tag=über")) == (["über"], {"worse"})
    run.untag("über")

    clone = mlt.get(mltrain("clone", "good", "--tag", "again", "--detach").stdout.strip())
    assert clone.tags == ["again"]
    clone.delete()


def test_bad_arguments_get_coded_errors(runs):
    for call in (
        lambda: mlt.runs(3),
        lambda: mlt.runs(filter={"lr": 1}),
        lambda: mlt.runs(filter="created>last-week"),
        lambda: mlt.runs_dataframe(["good"]),
        lambda: mlt.get(None),
        lambda: mlt.get("good", trust="false"),
        lambda: mlt.get("missing", on=3),
        lambda: runs["good"].tag("two words"),
        lambda: runs["good"].tag(None),
        lambda: runs["search"].best.tag("best"),
    ):
        with pytest.raises(mlt.Error) as caught:
            call()
        assert caught.value.code == "bad-option"
    assert runs["good"].tags == ["baseline", "v2"]


def test_stored_runs_have_rows_and_can_be_tagged(own_home):
    unpack(own_home)
    mlt.get("stored-search").tag("kept")

    for _ in ("made", "stored"):
        frame = mlt.runs_dataframe().set_index("job")
        assert len(frame) == 6
        assert frame.loss["stored-training"] == 1.0
        assert frame["size"].min() > 1000
        assert [tags for tags in frame.tags if tags] == [["kept"]]


def test_a_number_that_is_a_credential_is_masked():
    code = "print(db['password'], login['pwd'], max_token, token)"
    db = {"password": "", "port": 5432}  # noqa: F841
    login = {"user": "ann", "pwd": 1234567}  # noqa: F841
    max_token, token = 128_000, 17  # noqa: F841
    changes = {"db.password": 7654321, "login": {"user": "bob", "pwd": 2345678}}
    run = mlt.tfjob(code, set=changes).wait()

    assert run.logs() == "******** ******** 128000 17\n"
    assert run.parameters["login"] == {"user": "bob", "pwd": "********"}
    assert (run.parameters["db.password"], run.parameters["token"]) == ("********", 17)
