"""One table of cases holds the command line's filter and the browser's to the same language."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.files import ROOT

from jupyter_mltrain.config.search import Search
from jupyter_mltrain.errors import Error
from jupyter_mltrain.records.trials import SearchSnapshot, Trial
from jupyter_mltrain.runtime.events import Status
from jupyter_mltrain.runtime.objective import Objective
from jupyter_mltrain.runtime.spaces import Choices, Space
from jupyter_mltrain.views import browser, saved_trials, table

# The parameter `status` has the name of a column.
PARAMETERS = ("lr", "optimizer", "dropout", "status", "layers", "python")
FIRST_METRICS = {"acc": 0.9, "gap": 0.123456, "tokens": 123456.78}
SECOND_METRICS = {"acc": float("-inf"), "gap": 0.12344}
THIRD_METRICS = {"acc": float("nan"), "gap": 0.19999}
VERSIONS = ("3.10", "3.1", "3.9", "007")  # text, although it looks like numbers
TRIALS = [
    # Its status, its loss, its parameters, its other metrics, its seconds and its reason.
    (Status.SUCCEEDED, 0.5, (0.01, "adam", None, "a", (64, 32)), FIRST_METRICS, 10, ""),
    (Status.SUCCEEDED, 0.25, (1e-05, "AdamW", 0.5, "=1+1", (8,)), SECOND_METRICS, 20.2, ""),
    (Status.FAILED, None, (1, "sgd", 0.25, "5", ()), THIRD_METRICS, 125, "Out of Memory"),
    (Status.PENDING, None, (0.1, "é", True, "a", ()), {}, None, ""),
]

# Each filter, and the numbers of the trials that pass it.
CASES = {
    "": [1, 2, 3, 4],
    # Words.
    "failed": [3],
    "ADAM": [1, 2],
    "'adam'": [1],
    "memory": [3],
    "none": [1],
    "É": [4],
    "4": [1, 4],  # also in the first one's 64
    "'out of memory'": [3],
    "✗ Failed": [3],
    # Operators.
    "lr<0.01": [2],
    "lr<=0.01": [1, 2],
    "lr>0.1": [3],
    "lr>=.1": [3, 4],
    "lr=1.0": [3],
    "lr==1E-5": [2],
    "lr!=1": [1, 2, 4],
    # All terms must hold, and spaces around an operator do not count.
    "  lr <= 0.1   adam ": [1, 2],
    "loss<1 optimizer = adam": [1],
    # Columns.
    "loss<0.3": [2],
    "trial>2": [3, 4],
    "name=tune-ab12-2": [2],
    "seconds>=20": [2, 3],
    "acc=0.9": [1],
    "status=failed": [3],
    "params.status=a": [1, 4],
    "Trial<2 Status=succeeded Time=10": [1],
    "Reason>a": [3],
    # A missing value fails every condition.
    "loss!=0.5": [2],
    "dropout!=0.5": [1, 3, 4],
    "dropout=None": [1],
    # Text is neither above nor below a number, and case does not count.
    "LOSS<0.3": [2],
    "optimizer=adamw": [2],
    "optimizer>b": [3, 4],
    "dropout=true": [4],
    "dropout>0.3": [2],
    "params.status=5.0": [3],
    "params.status===1+1": [2],
    "acc<0": [2],
    "acc=-inf": [2],
    "acc=nan": [3],
    # Zeros count in text, and not in a number.
    "python=3.1": [2],
    "python=3.10": [1],
    "python!=3.1": [1, 3, 4],
    "python!=3.10": [2, 3, 4],
    "python='3.90'": [],
    "python=7": [],
    "python=007": [4],
    "'3.1'": [2],
    "'3.10'": [1],
    "lr=0.10": [4],
    # As people write it.
    "loss<0.3, adam": [2],
    "lr=0.01,optimizer=adam; succeeded": [1],
    "loss<1 and lr>0.001 && adam": [1],
    "0.001<lr<0.5": [1, 4],
    "0.1 >= lr > 1e-5": [1, 4],
    "0.01<lr": [3, 4],
    "lr=>0.1": [3, 4],
    "lr\u00a0\u2264\u00a00.01": [1, 2],
    "optimizer=\u201cadam\u201d": [1],
    # As a table shows it.
    "gap=0.1235": [1],
    "gap<=0.1234": [2],
    "gap!=0.1235": [2, 3],
    "gap>=0.2": [],
    "gap=1.235e+05": [],
    "0.1235": [1],
    "tokens=123457": [1],
    "tokens<=123457": [1],
    "tokens=123500": [],
    "123457": [1],
    "optimizer=a…w": [2],
    "ad…m": [1],
    "layers=(6…2)": [1],
    "opti…er=sgd": [3],
    "layers=(64, 32)": [1],
    "layers=(64,32) adam": [1],
    "Time=20s": [2],
    "Time=2m 05s": [3],
    "Time>1m": [3],
}
# Each filter that leaves no row, and how the reason begins.
PROBLEMS = {
    "lss<1": "There is no column `lss`.",
    "constructor!=1": "There is no column `constructor`.",
    "loss<0,3": "`0,3` has a comma.",
    "0,001<lr": "`0,001` has a comma.",
    "lr<": "`lr<` is not a whole condition",
    "lr<=": "`lr<=` is not a whole condition",
    "<0.1": "`<0.1` is not a whole condition",
    "lr<O.1": "`O.1` is not a number",
    "optimizer>3": "The column holds text",
    "adam or sgd": "A filter has no `or`.",
    "lr<1 adamm": "Nothing matches `adamm`.",
    "status=faild": "Nothing matches `status=faild`.",
    "lr=0x1": "Nothing matches `lr=0x1`.",
    "$&": "Nothing matches `$&`.",
}
# What can be asked of the rows that the first release saved in a notebook.
CASES_FOR_SAVED_ROWS = ["failed", "4", "lr<=0.01", "loss!=0.5", "status=failed", "Reason>a"]

FILTER_IN_NODE = """
import { columnsOf, completed, idsWithName } from "./src/components/search/columns";
import { filtered } from "./src/components/search/filter";
const { rows: sent, filters, search } = INPUT;
const rows = sent.map((row) => completed(row, search, "tune-ab12"));
const columns = idsWithName(columnsOf(search, rows));
const numbers = (filter) => {
  const { rows: passed, note } = filtered(rows, filter, columns);
  return [passed.map((row) => row.number), note];
};
console.log(JSON.stringify(Object.fromEntries(filters.map((filter) => [filter, numbers(filter)]))));
"""


@pytest.fixture(scope="module")
def search():
    space = Space({name: Choices([]) for name in PARAMETERS})
    plan = Search(space, Objective("loss"), len(TRIALS))
    state = SearchSnapshot("tune-ab12", "tune", "experiment", "local", 0, {}, [], search=plan)
    for number, (status, loss, values, metrics, seconds, reason) in enumerate(TRIALS, 1):
        texts = map(repr, (*values, VERSIONS[number - 1]))
        params = dict(zip(PARAMETERS, texts, strict=True))
        trial = Trial(str(number), number, params, status, loss, reason, metrics=metrics)
        if seconds:
            trial.started = 100
            trial.finished = 100 + seconds
        state.trials[trial.key] = trial
    return state


@pytest.fixture(scope="module")
def rows(search):
    return [vars(row) for row in browser.trial_rows(search, list(search.trials.values()))]


def filter_in_typescript(rows, filters):
    """Return the numbers of the rows that pass each filter, and its note."""
    folder = ROOT / "labextension"
    search = {"metric": "loss", "dimensions": [{"name": name} for name in PARAMETERS]}
    given = {"rows": rows, "filters": filters, "search": search}
    source = FILTER_IN_NODE.replace("INPUT", json.dumps(given))
    # Node is installed beside this Python.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"cwd": folder, "env": environment, "encoding": "utf-8"}
    esbuild = folder / "node_modules/.bin/esbuild"
    bundle = subprocess.check_output([esbuild, "--bundle"], input=source, **options)
    return json.loads(subprocess.check_output(["node"], input=bundle, **options))


def numbers_in_typescript(rows, filters):
    return {words: numbers for words, (numbers, _) in filter_in_typescript(rows, filters).items()}


@pytest.mark.parametrize(("words", "expected"), CASES.items())
def test_the_command_line_filters(search, words, expected):
    assert [trial.number for trial in table.select(search, "trial", words)[0]] == expected


def test_the_browser_filters_alike(rows):
    assert numbers_in_typescript(rows, list(CASES)) == CASES


def test_both_say_why_no_row_is_left(search, rows):
    in_browser = filter_in_typescript(rows, list(PROBLEMS))
    for words, reason in PROBLEMS.items():
        try:
            chosen, note = table.select(search, None, words)
        except Error as error:
            chosen, note = [], error.message
        assert (chosen, note[: len(reason)]) == ([], reason)
        assert (in_browser[words][0], in_browser[words][1][: len(note)]) == ([], note)


def test_rows_that_a_notebook_saves_are_filtered_alike(search):
    saved = [vars(row) for row in saved_trials.rows(search, browser.trial_row)]
    saved.sort(key=lambda row: row["number"])
    assert numbers_in_typescript(saved, list(CASES)) == CASES


def test_rows_that_the_first_release_saved_can_be_filtered(rows):
    saved = [{key: row[key] for key in row.keys() - {"fields", "text"}} for row in rows]
    expected = {words: CASES[words] for words in CASES_FOR_SAVED_ROWS}
    assert numbers_in_typescript(saved, CASES_FOR_SAVED_ROWS) == expected
