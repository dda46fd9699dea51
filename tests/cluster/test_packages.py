"""Packages in a pod: those that the image lacks, those that we add, and those that are broken."""

import importlib.metadata
import shutil
from pathlib import Path

import pytest
from support.files import write_wheel
from support.runs import codes, failure_of

import jupyter_mltrain as mlt

VERSIONS = """
import importlib.metadata, importlib.util
versions = {name: importlib.metadata.version(name) for name in ("numpy", "protobuf", "addon")}
tensorflow = importlib.util.find_spec("tensorflow").origin
"""


def job_with_wheels(code, **options):
    """The wheels in the test's folder are all that its pip can find."""
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "."}
    return mlt.tfjob(code, include=list(Path().glob("*.whl")), env=offline, **options)


@pytest.mark.thorough
def test_what_a_pod_lacks_is_named_with_the_option_that_brings_it(namespace):
    import sklearn

    assert "--include" in failure_of(mlt.tfjob("open('train.csv')")).hint
    for code in ("import sklearn.svm", "sklearn.set_config()"):
        with pytest.raises(mlt.RunFailed) as caught:
            mlt.tfjob(code).wait()
        assert caught.value.code == "missing-package"
        assert f"--pip scikit-learn=={sklearn.__version__}" in caught.value.hint


@pytest.mark.thorough
def test_pip_adds_a_package_to_an_image_that_is_read_only(namespace):
    write_wheel("greeting", "1.0", "WORD = 'hello'")
    code = "from greeting import WORD"

    assert job_with_wheels(code, pip="greeting==1.0").wait().outputs["WORD"] == "hello"
    error = failure_of(job_with_wheels(code, pip="greeting==2.0", workers=2))
    assert error.code == "pip-failed"
    assert "greeting==2.0" in error.message


def test_a_package_that_fails_to_import_in_a_pod_is_named(namespace):
    write_wheel("greeting", "1.0", "len.words")
    error = failure_of(job_with_wheels("import greeting", pip="greeting", retries=2))

    assert error.code == "broken-package"
    assert "has greeting 1.0, which fails to import with Python 3.9" in error.message
    assert "`--image`" in error.hint


@pytest.mark.thorough
def test_pip_keeps_the_images_numpy_and_framework_unless_it_is_asked_for_them(tensorflow_image):
    for name in ("numpy", "protobuf", "tensorflow"):
        write_wheel(name, "99")
    write_wheel("addon", "1", requires=["numpy", "tensorflow"])  # the image has tensorflow-cpu
    for version, needed in enumerate(("numpy>=99", "protobuf>=99", "tensorflow>=99"), 2):
        write_wheel("addon", version, requires=[needed])
    options = {"framework": "none", "out": "versions,tensorflow"}

    kept = job_with_wheels(VERSIONS, pip="addon", **options).wait().outputs
    assert kept["versions"]["addon"] == "1"
    assert "99" not in kept["versions"].values()
    assert not kept["tensorflow"].startswith("/mltrain/")

    error = failure_of(job_with_wheels(VERSIONS, pip="addon==2", **options))
    assert (error.code, "addon==2" in error.message) == ("pip-failed", True)
    assert "only if `--pip` names them too" in error.hint
    asked = job_with_wheels(VERSIONS, pip=["addon==2", "numpy"], **options).wait().outputs
    assert asked["versions"]["numpy"] == "99"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("code", "requires", "is_installed"),
    [("", [], True), ("", ["numpy>=99"], False), ("len.layers", [], False)],
    ids=["fits", "needs another numpy", "fails to import"],
)
def test_the_notebooks_keras_is_installed_only_if_it_works_with_the_image(
    tensorflow_image, monkeypatch, code, requires, is_installed
):
    of_the_image = importlib.metadata.version("keras")
    write_wheel("numpy", "99")
    shutil.unpack_archive(write_wheel("keras", "99", code, requires), "site", "zip")
    shutil.rmtree("site/keras")  # the notebook needs only its version
    monkeypatch.syspath_prepend("site")
    look = "import importlib.metadata\nkeras = importlib.metadata.version('keras')"
    run = job_with_wheels(look, framework="none").wait()

    assert run.outputs["keras"] == ("99" if is_installed else of_the_image)
    assert ("version-differs" in codes(run)) != is_installed


def test_pip_auto_installs_the_notebooks_version_of_what_the_image_lacks(namespace, monkeypatch):
    shutil.unpack_archive(write_wheel("greeting", "1.0", "WORD = 'hello'"), "site-packages", "zip")
    write_wheel("greeting", "2.0", "WORD = 'newer'")
    private = write_wheel("private", "1.0")
    shutil.unpack_archive(private, "site-packages", "zip")
    Path(private).unlink()
    monkeypatch.syspath_prepend("site-packages")
    optional = "try:\n    import private\nexcept ImportError:\n    found = False"

    found = job_with_wheels("from greeting import WORD", pip="auto")
    lacking = job_with_wheels(optional, pip="auto")
    assert found.wait().outputs["WORD"] == "hello"
    assert lacking.wait().outputs["found"] is False
    assert "not-installed" in codes(lacking)
