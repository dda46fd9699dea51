"""The commands that hand a run or one of its outputs over: `mltrain export`, `import` and `get`."""

from __future__ import annotations

import tempfile
from pathlib import Path

import click

from ..api.lookup import as_run
from ..errors import Error
from ..monitor.live import find
from ..records import disk
from ..records.home import Home
from ..views import wording
from . import output_path, parsing


@click.command()
@parsing.run_argument
@click.option(
    "-o", "--output", type=output_path.PATH, help="The file to write. The default is RUN.zip."
)
def export(run: str, output: Path | None) -> None:
    """Write a run as one archive, with its code, inputs and outputs but no credentials."""
    from ..monitor import exporting
    from ..records import archive

    found = find(run)
    path = output or Path(f"{found.name}.zip")
    with (
        output_path.writing(path, "the archive of a run", archive.is_archive),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch,
    ):
        draft = Path(scratch, "archive.zip")
        with draft.open("wb") as file:
            exported = exporting.export(found, file)
        draft.replace(path)
    click.echo(f"Exported {found.name} to {path} ({disk.size_text(path.stat().st_size)}).")
    _echo_masked(exported.masked)
    if exported.left_out:
        left_out = wording.listed(exported.left_out)
        click.echo(f"These are outside the run's folder, and were left out: {left_out}.")


@click.command("import")
@click.argument("file", type=output_path.PATH)
def import_run(file: Path) -> None:
    """Add an exported run to your own. None of its code runs until you trust it."""
    from ..records import archive

    folder = archive.unpack(Home(), file)
    name = folder.name
    click.echo(f"Imported {name}.")
    _echo_masked(archive.masked_places(folder))
    click.echo(
        f"`mltrain show {name}` shows it. If you trust its author, `mltrain clone {name} --trust` "
        "runs it again."
    )


@click.command()
@parsing.run_argument
@click.argument("name")
@click.option("-o", "--output", type=output_path.PATH, help="The file to write or replace.")
@click.option("--partial", is_flag=True, help="Take it from what a failed or stopped run had.")
@parsing.trust_option
def get(run: str, name: str, output: Path | None, partial: bool, trust: bool) -> None:
    """Save one output in its own library's format, such as model.keras or scores.csv.

    The suffix of the file chooses the format. Without `-o`, the file is NAME with the first suffix
    listed here.

    \b
    Keras model: .keras, .h5, .weights.h5
    PyTorch module or optimizer (its state_dict), tensor: .pt, .pth
    transformers model or tokenizer: no suffix, for a new folder
    scikit-learn estimator: .joblib
    XGBoost model: .ubj, .json
    LightGBM booster: .txt
    pandas or polars table: .csv, .parquet, and for pandas .json
    NumPy array: .npy, .npz, .csv, .json
    Matplotlib figure: .png, .svg, .pdf
    plotly figure: .html, .json
    PIL image: .png, .jpg
    dict, list or number: .json
    text: .txt or any other
    anything: .pkl, .joblib
    """
    from ..monitor import output_files

    found = as_run(find(run, trust=trust))
    if not partial and name not in found.outputs and name in found.partial_outputs:
        message = f"{found.name} has not succeeded, so `{name}` is only a partial output."
        raise Error("no-such-output", message, "Add `--partial` to save it as it was at the end.")
    value = (found.partial_outputs if partial else found.outputs)[name]
    # The name of an output is any text that the code has returned as a key.
    path = output or Path(name.replace("/", "_").lstrip(".") + output_files.default_suffix(value))
    with output_path.writing(path, "named with `-o`", lambda _: output is not None):
        output_files.save(name, value, path)
    click.echo(path)


def _echo_masked(places: list[str]) -> None:
    if places:
        click.echo(f"Credentials have been taken out of: {wording.listed(places)}.")
