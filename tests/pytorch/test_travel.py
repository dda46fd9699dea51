"""PyTorch's values go to a job and come back as if the cell had run in the notebook."""

import textwrap

import pytest
from support.commands import mltrain
from support.kernels import Notebook
from support.travel_cases import CASES, COMMON


def joined(part):
    return "\n".join(textwrap.dedent(getattr(case, part)) for case in CASES.values())


@pytest.fixture(scope="module")
def kernel(home, tmp_path_factory):
    with Notebook() as started:
        started.run(f"%cd -q {tmp_path_factory.mktemp('travel')}\n%load_ext jupyter_mltrain")
        yield started


@pytest.fixture(scope="module")
def results(kernel):
    """What each case's check shows after plain cells, and after jobs."""
    shown = []
    for magic in ("", "%%pytorchjob --as run\n"):
        kernel.run(f"%reset -f\n{COMMON}{joined('setup')}")
        for _ in range(2):
            kernel.run(magic + joined("cell"))
            assert not magic or kernel.value("[f.message for f in run.findings]") == []
        requests = {name: kernel.start(f"print(({case.check}))") for name, case in CASES.items()}
        shown.append({name: kernel.finish(request) for name, request in requests.items()})
    kernel.run("torch.use_deterministic_algorithms(False)")
    return shown


@pytest.mark.parametrize("name", CASES)
def test_a_job_leaves_what_the_cell_would(results, name):
    plain, job = (each[name] for each in results)
    assert (plain.error, job.error) == ("", "")
    assert job.stdout == plain.stdout


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("amp", "amp.state_dict()"),
        pytest.param("counting", "counting.state_dict()", marks=pytest.mark.thorough),
        pytest.param("moved", "moved", marks=pytest.mark.thorough),
    ],
)
def test_get_saves_what_torch_loads_without_running_code(kernel, results, tmp_path, name, expected):
    path = tmp_path / "saved.pt"
    mltrain("get", kernel.value("run.name"), name, "--output", path)
    assert kernel.value(f"str(torch.load({str(path)!r}))") == kernel.value(f"str({expected})")
