"""The manual says what the code does."""

import ast
import inspect
import os
import re
from pathlib import Path

import pytest
from support.files import ROOT
from support.kernels import Notebook
from support.manual import examples, follow

import jupyter_mltrain as mlt
from jupyter_mltrain.cli.commands import mltrain
from jupyter_mltrain.config.options import OPTIONS, Scope
from jupyter_mltrain.config.settings import SETTINGS, Settings

DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md")), ROOT / "examples/README.md"]
# tests/cluster and tests/pytorch run the other guides, and CI runs the one on pipelines.
ELSEWHERE = {"cluster", "storage", "pytorch", "pipelines"}
GUIDES = [page for page in sorted(DOCS.glob("guides/*.md")) if page.stem not in ELSEWHERE]


def escaped(cell):
    return cell.replace("|", r"\|")


def table(heading, rows):
    lines = [heading, ("---",) * len(heading), *rows]
    return "".join(f"| {' | '.join(map(escaped, line))} |\n" for line in lines)


def default_of(name):
    value = Settings()[name]
    return f"`{value}`" if value else ""


def option_tables():
    for scope in Scope:
        rows = [
            (
                f"`{option.flag} {option.metavar}".rstrip() + "`",
                default_of(option.name),
                option.help + " Can be repeated." * option.repeats,
            )
            for option in OPTIONS.values()
            if option.scope is scope
        ]
        yield f"## {scope.value}\n\n{table(('Option', 'Default', 'Meaning'), rows)}"


def summary(documented):
    return " ".join(documented.partition("\n\n")[0].split())


def api_rows():
    for name in mlt.__all__:
        public = getattr(mlt, name)
        yield f"`mlt.{name}`", summary(inspect.getdoc(public))
        if inspect.isclass(public) and issubclass(public, mlt.Run):
            for member, value in vars(public).items():
                if not member.startswith("_") and value.__doc__:
                    yield f"`{name}.{member}`", summary(value.__doc__)


def generated_parts():
    own = [(f"`{n}`", default_of(n), s.help) for n, s in SETTINGS.items() if n not in OPTIONS]
    commands = [(f"`mltrain {n}`", summary(c.help)) for n, c in sorted(mltrain.commands.items())]
    return {
        "options": "\n".join(option_tables()),
        "settings": table(("Setting", "Default", "Meaning"), own),
        "commands": table(("Command", "Purpose"), commands),
        "api": table(("Name", "Purpose"), api_rows()),
    }


@pytest.mark.parametrize("name", ["options", "settings", "commands", "api"])
def test_the_reference_is_made_from_the_code(name):
    page = DOCS / f"reference/{name}.md"
    before, start, rest = page.read_text().partition(f"<!-- {name} -->\n")
    expected = before + start + generated_parts()[name] + rest[rest.index("<!-- end -->") :]
    if os.environ.get("UPDATE_GENERATED"):
        page.write_text(expected)
    assert page.read_text() == expected, "Run this test with UPDATE_GENERATED=1."


def test_the_pages_name_only_options_that_exist():
    commands = [*mltrain.commands.values(), *mltrain.commands["schedule"].commands.values()]
    known = {flag for command in commands for each in command.params for flag in each.opts}
    known |= {option.flag for option in OPTIONS.values()} | {"--help"}
    of_other_programs = {"--learning-rate"}
    for page in [ROOT / "README.md", DOCS / "troubleshooting.md", *DOCS.glob("guides/*.md")]:
        assert set(re.findall(r"`(--[a-z-]+)", page.read_text())) <= known | of_other_programs, page


def test_every_code_is_explained():
    makers = {"Error", "RunFailed", "WaitTimeout", "MissingOutput", "Finding", "failure", "finding"}
    used = set()
    for path in (ROOT / "jupyter_mltrain").rglob("*.py"):
        for call in (n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Call)):
            values = [keyword.value for keyword in call.keywords if keyword.arg == "code"]
            if ast.unparse(call.func).rpartition(".")[2] in makers:
                values += call.args[:1]
            used |= {value.value for value in values if isinstance(value, ast.Constant)}
    assert len(used) > 30
    assert used - set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/errors.md").read_text())) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_paths_on_the_architecture_page_exist():
    page = (ROOT / "docs/architecture.md").read_text().partition("## What is stored")[0]
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", page)
    folders = [
        "",
        "jupyter_mltrain",
        "jupyter_mltrain/runtime",
        "jupyter_mltrain/runtime/frameworks",
        "jupyter_mltrain/runtime/frameworks/pytorch/splitting",
        "jupyter_mltrain/backends/kubernetes",
    ]

    assert len(paths) > 40
    assert [path for path in paths if not any((ROOT / f / path).exists() for f in folders)] == []


def test_the_tutorial_runs_and_begins_with_the_readmes_example(notebook):
    tutorial = DOCS / "tutorial.md"
    assert examples(ROOT / "README.md") == examples(tutorial)[:2]

    follow(tutorial, notebook)

    assert notebook.value("history.history['val_accuracy'][-1]") > 0.8
    assert notebook.value("accuracy") > 0.8
    assert Path("digits.keras").exists()
    notebook.run("%pipeline release --until train --as again")
    assert notebook.value("[step.cached for step in again.steps.values()]") == [True, True]


def test_the_pipeline_guide_runs(notebook):
    follow(DOCS / "guides/pipelines.md", notebook)
    assert notebook.value("run.outputs['sum']") == 4950


@pytest.mark.thorough
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_shows_what_its_example_does(page, own_home):
    with Notebook() as notebook:  # of its own, as a guide may set MLflow up or make a schedule
        follow(page, notebook)
