"""`mlt.log_*`: results that are kept with a run. Outside a job they only check their input.

Each takes a `name`. Logging a name again replaces the artifact; unnamed ones are numbered.
"""

from __future__ import annotations

import collections
import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..errors import Error
from . import events, images
from .files import make_folder, write_atomically
from .job import STEP_LIMIT, Job
from .serialization import json_number
from .values.blobs import digest_of

_unnamed_counts: collections.Counter[str] = collections.Counter()  # by kind
_last_image_steps: dict[str, int] = {}  # by name


def log_confusion_matrix(
    matrix: Any, labels: Iterable[Any] | None = None, *, name: str | None = None
) -> None:
    """Keep a matrix of counts, by true class (rows) and predicted class (columns)."""
    rows = [_as_numbers("log_confusion_matrix", row) for row in _as_list(matrix)]
    classes = range(len(rows)) if labels is None else _as_list(labels)
    titles = [str(label) for label in classes]
    is_square = all(len(row) == len(rows) for row in rows)
    if not rows or not is_square or len(titles) != len(rows):
        expected = "a square matrix and one label for each of its rows"
        raise _bad_argument("log_confusion_matrix", expected)
    _save_json("confusion-matrix", name, {"labels": titles, "matrix": rows})


def log_roc(fpr: Any, tpr: Any, *, name: str | None = None) -> None:
    """Keep a curve of false and true positive rates, as from `sklearn.metrics.roc_curve`."""
    false_rates = _as_numbers("log_roc", fpr)
    true_rates = _as_numbers("log_roc", tpr)
    if not false_rates or len(false_rates) != len(true_rates):
        raise _bad_argument("log_roc", "two sequences of rates with the same length")
    _save_json("roc", name, {"fpr": false_rates, "tpr": true_rates})


def log_table(table: Any, columns: Iterable[Any] | None = None, *, name: str | None = None) -> None:
    """Keep a DataFrame, a mapping of columns, a list of mappings, or rows with `columns`."""
    own_header, rows = _header_and_rows(table)
    header = [str(title) for title in (own_header if columns is None else columns)]
    cells = [[_as_cell(value) for value in _as_list(row)] for row in rows]
    if any(len(row) != len(header) for row in cells):
        raise _bad_argument("log_table", f"{len(header)} values in each row, one for each column")
    _save_json("table", name, {"columns": header, "rows": cells})


def log_html(html: Any, *, name: str | None = None) -> None:
    """Keep HTML, given as text or as an object that has `_repr_html_`."""
    text = html._repr_html_() if hasattr(html, "_repr_html_") else html
    _save_text("html", name, ".html", text)


def log_markdown(markdown: str, *, name: str | None = None) -> None:
    """Keep a text in Markdown."""
    _save_text("markdown", name, ".md", markdown)


def log_figure(figure: Any, *, name: str | None = None) -> None:
    """Keep a matplotlib figure or axes, or a plotly figure."""
    if hasattr(figure, "to_plotly_json"):
        _save_text("plotly", name, ".json", figure.to_json())
        return
    png = images.figure_as_png(figure)
    if png is None:
        raise _bad_argument("log_figure", "a matplotlib or plotly figure")
    _save("image", name, ".png", png)


def log_image(image: Any, *, name: str = "images", step: int | None = None) -> None:
    """Keep an image for a step. The view has a slider over the steps of each name.

    `image` is a PIL image, a matplotlib figure, or an array or a tensor of the shape (height,
    width), or with 1, 3 or 4 channels first or last. A batch or a list of images becomes a grid.
    Values from 0 to 1, and whole ones up to 255, go from black to white. Others are stretched to
    that range. Without `step`, each name counts on from its last one.
    """
    name = "images" if name is None else str(name)
    step = _last_image_steps.get(name, 0) + 1 if step is None else _as_step(step)
    try:
        png = images.as_png(image)
    except images.NotAnImage as other:
        kinds = "a PIL image, a matplotlib figure, or an array with 1, 3 or 4 channels"
        raise _bad_argument("log_image", f"{kinds}, and not {other}") from None
    if Job.current:
        _last_image_steps[name] = step
        _save("images", name, ".png", png, step)


def _as_step(step: Any) -> int:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(step, str) and float(step) == int(step) and abs(step) < STEP_LIMIT:
            return int(step)
    raise _bad_argument("log_image", f"a whole number as its `step`, and not {step!r:.60}")


def log_file(path: str | os.PathLike[str], *, name: str | None = None) -> None:
    """Keep a copy of a file, as it is now."""
    source = Path(path)
    if not source.is_file():
        raise _bad_argument("log_file", f"a file, and there is none at {source}")
    _save("file", name or source.name, source.suffix, source)


def log_tensorboard(folder: str | os.PathLike[str], *, name: str | None = None) -> None:
    """Say where TensorBoard's event files are written. Keras's callback is noticed by itself."""
    is_url = "://" in str(folder)
    location = str(folder) if is_url else str(Path(folder).resolve())
    job = Job.current
    if job and job.local_rank == 0:
        job.emit(events.ArtifactSaved("tensorboard", str(name or folder), location))


def save_notebook(name: str, notebook: dict[str, Any]) -> None:
    """Keep a notebook that the job has run, with its outputs."""
    _save_json("notebook", name, notebook, suffix=".ipynb")


def _save_json(kind: str, name: str | None, data: dict[str, Any], suffix: str = ".json") -> None:
    if Job.current:
        masked = Job.current.masker.data(data)
        _save(kind, name, suffix, json.dumps(masked).encode())


def _save_text(kind: str, name: str | None, suffix: str, text: Any) -> None:
    if not isinstance(text, str):
        raise _bad_argument(f"log_{kind}", f"text, not a {type(text).__name__}")
    if Job.current:
        masked = Job.current.masker.text(text)
        _save(kind, name, suffix, masked.encode(errors="replace"))


def _save(
    kind: str, name: str | None, suffix: str, content: bytes | Path, step: int | None = None
) -> None:
    """Store and report an artifact. Only the first process of a replica does."""
    job = Job.current
    if job is None or job.local_rank != 0:
        return
    if name is None:
        _unnamed_counts[kind] += 1
        count = _unnamed_counts[kind]
        name = kind if count == 1 else f"{kind}-{count}"
    name = job.masker.text(str(name))
    path = f"artifacts/{job.replica.name}/{_file_name(name, suffix)}"
    if step is not None:
        path = f"{path.removesuffix(suffix)}.{step}{suffix}"  # as `Artifact.path_at` has it
    target = job.results / path
    make_folder(target.parent)
    if isinstance(content, Path):
        shutil.copyfile(content, target)
    else:
        write_atomically(target, content)
    job.emit(events.ArtifactSaved(kind, name, path, step))


def _file_name(name: str, suffix: str) -> str:
    """Return a safe file name for the user's text. A digest keeps different names apart."""
    stem = re.sub(r"[^\w-]+", "-", name.removesuffix(suffix), flags=re.ASCII)[:60].strip("-")
    safe_suffix = re.sub(r"[^\w.]", "", suffix, flags=re.ASCII)[:20]
    digest = digest_of(name.encode(errors="replace"))[:8]
    return f"{stem}-{digest}{safe_suffix}"


def _header_and_rows(table: Any) -> tuple[list[Any], list[Any]]:
    """Return the titles of the columns and the rows of any table that `log_table` takes."""
    if hasattr(table, "reset_index"):  # from pandas
        has_default_index = type(table.index).__name__ == "RangeIndex"
        frame = table.reset_index(drop=has_default_index)
        if hasattr(frame, "to_frame"):
            frame = frame.to_frame()
        return list(frame.columns), list(frame.itertuples(index=False))
    if isinstance(table, Mapping):
        columns = [_as_list(column) for column in table.values()]
        if len({len(column) for column in columns}) > 1:
            raise _bad_argument("log_table", "columns of the same length")
        return list(table), list(zip(*columns))
    rows = _as_list(table)
    if all(isinstance(row, Mapping) for row in rows):
        header = list(dict.fromkeys(key for row in rows for key in row))
        return header, [[row.get(key) for key in header] for row in rows]
    width = len(_as_list(rows[0]))
    return list(range(width)), rows


def _as_list(values: Any) -> list[Any]:
    """Return a tensor, an array or any iterable as a list, and anything else in a list."""
    # Straight to a list if it can: on the way through NumPy, pandas makes floats of some ids.
    for method in ("tolist", "numpy", "to_numpy", "tolist"):
        if hasattr(values, method):
            values = getattr(_with_dates_as_text(values), method)()
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [values]


def _with_dates_as_text(values: Any) -> Any:
    """Return NumPy's dates and durations as text, as it would give them as nanoseconds."""
    kind = getattr(getattr(values, "dtype", None), "kind", None)
    return values.astype(str) if kind in ("M", "m") else values


def _as_cell(value: Any) -> Any:
    """Return a value of a table as JSON can hold it."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = _with_dates_as_text(value).item()
    if isinstance(value, float):
        return json_number(value)
    if value is None or isinstance(value, (int, str)):
        return value
    return str(value)


def _as_numbers(function: str, values: Any) -> list[Any]:
    """Return numbers as JSON can hold them, or raise in the name of `function`."""
    try:
        return [
            value if isinstance(value, int) else json_number(float(value))
            for value in _as_list(values)
        ]
    except (TypeError, ValueError):
        raise _bad_argument(function, "numbers") from None


def _bad_argument(function: str, expected: str) -> Error:
    message = f"`mlt.{function}` needs {expected}."
    return Error("bad-artifact", message, f"See `help(mlt.{function})`.")
