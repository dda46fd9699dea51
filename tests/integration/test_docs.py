"""The manual says what the code does."""

import ast
import os
import re

import pytest
from support.files import ROOT

from jupyter_mltrain.config.options import OPTIONS, Scope
from jupyter_mltrain.config.settings import SETTINGS, Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "examples/README.md"]
PAGES.append(ROOT / "CHANGELOG.md")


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


def test_the_option_page_is_made_from_the_table():
    page = ROOT / "docs/options.md"
    own = [(f"`{n}`", default_of(n), s.help) for n, s in SETTINGS.items() if n not in OPTIONS]
    parts = {
        "options": "\n".join(option_tables()),
        "settings": table(("Setting", "Default", "Meaning"), own),
    }
    expected = re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{parts[match[1]]}<!-- end -->",
        page.read_text(),
        flags=re.DOTALL,
    )
    if os.environ.get("UPDATE_GENERATED"):
        page.write_text(expected)
    assert page.read_text() == expected, "Run this test with UPDATE_GENERATED=1."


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
        "jupyter_mltrain/backends/kubernetes",
    ]

    assert len(paths) > 40
    assert [path for path in paths if not any((ROOT / f / path).exists() for f in folders)] == []


def test_the_pipeline_pages_python_runs(notebook):
    [cell] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pipelines.md").read_text(), re.DOTALL)
    assert notebook.run(cell).displays[0]["text/plain"] == "(4950, False)"


def test_the_readme_runs(notebook):
    for cell in re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL):
        notebook.run(cell)
    assert notebook.value("history.history['val_accuracy'][-1]") > 0.8
