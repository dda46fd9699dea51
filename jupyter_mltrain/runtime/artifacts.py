"""`mlt.log_*`: results that are kept with a run. Outside a job they check their input only.

Each takes a `name`. Logging a name again replaces the artifact; unnamed ones are numbered.
"""

from __future__ import annotations

import collections
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..errors import Error
from . import event_stream
from .files import make_folder, write_atomically
from .job import Job
from .values.blobs import digest_of

_unnamed: collections.Counter[str] = collections.Counter()


def log_confusion_matrix(
    matrix: Any, labels: Iterable[Any] | None = None, *, name: str | None = None
) -> None:
    """Counts by true class (rows) and predicted class (columns)."""
    rows = [_numbers("log_confusion_matrix", row) for row in _plain(matrix)]
    names = [str(label) for label in (range(len(rows)) if labels is None else _plain(labels))]
    if not rows or any(len(row) != len(rows) for row in (*rows, names)):
        raise _bad("log_confusion_matrix", "a square matrix and one label for each of its rows")
    _keep_json("confusion-matrix", name, {"labels": names, "matrix": rows})


def log_roc(fpr: Any, tpr: Any, *, name: str | None = None) -> None:
    """False and true positive rates, as from `sklearn.metrics.roc_curve`."""
    false, true = _numbers("log_roc", fpr), _numbers("log_roc", tpr)
    if not false or len(false) != len(true):
        raise _bad("log_roc", "two sequences of rates with the same length")
    _keep_json("roc", name, {"fpr": false, "tpr": true})


def log_table(table: Any, columns: Iterable[Any] | None = None, *, name: str | None = None) -> None:
    """A DataFrame, a mapping of columns, a list of mappings, or rows with `columns`."""
    if hasattr(table, "reset_index"):
        frame = table.reset_index(drop=type(table.index).__name__ == "RangeIndex")
        frame = frame.to_frame() if hasattr(frame, "to_frame") else frame
        header, rows = list(frame.columns), list(frame.itertuples(index=False))
    elif isinstance(table, Mapping):
        lists = [_plain(column) for column in table.values()]
        if len({len(column) for column in lists}) > 1:
            raise _bad("log_table", "columns of the same length")
        header, rows = list(table), list(zip(*lists))
    else:
        rows = _plain(table)
        if all(isinstance(row, Mapping) for row in rows):
            header = list(dict.fromkeys(key for row in rows for key in row))
            rows = [[row.get(key) for key in header] for row in rows]
        else:
            header = list(range(len(_plain(rows[0]))))
    header = [str(title) for title in (header if columns is None else columns)]
    cells = [[_cell(value) for value in _plain(row)] for row in rows]
    if any(len(row) != len(header) for row in cells):
        raise _bad("log_table", f"{len(header)} values in each row, one for each column")
    _keep_json("table", name, {"columns": header, "rows": cells})


def log_html(html: Any, *, name: str | None = None) -> None:
    """HTML as text, or an object that has `_repr_html_`."""
    _keep_text("html", name, ".html", html._repr_html_() if hasattr(html, "_repr_html_") else html)


def log_markdown(markdown: str, *, name: str | None = None) -> None:
    _keep_text("markdown", name, ".md", markdown)


def log_figure(figure: Any, *, name: str | None = None) -> None:
    """A matplotlib figure or axes, or a plotly figure."""
    if hasattr(figure, "to_plotly_json"):
        _keep_text("plotly", name, ".json", figure.to_json())
        return
    figure = figure if hasattr(figure, "savefig") else getattr(figure, "figure", None)
    if not hasattr(figure, "savefig"):
        raise _bad("log_figure", "a matplotlib or plotly figure")
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    _keep("image", name, ".png", image.getvalue())


def log_file(path: str | os.PathLike[str], *, name: str | None = None) -> None:
    """A copy of a file, as it is now."""
    source = Path(path)
    if not source.is_file():
        raise _bad("log_file", f"a file, and there is none at {source}")
    _keep("file", name or source.name, source.suffix, source)


def log_tensorboard(folder: str | os.PathLike[str], *, name: str | None = None) -> None:
    """Where TensorBoard's event files are written. Keras's callback is noticed by itself."""
    location = str(folder) if "://" in str(folder) else str(Path(folder).resolve())
    if Job.current and not Job.current.local_rank:
        Job.current.emit("artifact", kind="tensorboard", name=name or str(folder), path=location)


def keep_notebook(name: str, notebook: dict[str, Any]) -> None:
    if Job.current:
        _keep("notebook", name, ".ipynb", json.dumps(Job.current.masker.data(notebook)).encode())


def _keep_json(kind: str, name: str | None, data: dict[str, Any]) -> None:
    if Job.current:
        _keep(kind, name, ".json", json.dumps(Job.current.masker.data(data)).encode())


def _keep_text(kind: str, name: str | None, suffix: str, text: Any) -> None:
    if not isinstance(text, str):
        raise _bad(f"log_{kind}", f"text, not a {type(text).__name__}")
    if Job.current:
        _keep(kind, name, suffix, Job.current.masker.text(text).encode(errors="replace"))


def _keep(kind: str, name: str | None, suffix: str, content: bytes | Path) -> None:
    job = Job.current
    if job is None or job.local_rank:
        return
    if name is None:
        _unnamed[kind] += 1
        name = kind if _unnamed[kind] == 1 else f"{kind}-{_unnamed[kind]}"
    name = job.masker.text(str(name))
    # The name is the user's text, so the path has a tamed copy of it and a digest for uniqueness.
    stem = re.sub(r"[^\w-]+", "-", name.removesuffix(suffix), flags=re.ASCII)[:60].strip("-")
    ending = re.sub(r"[^\w.]", "", suffix, flags=re.ASCII)[:20]
    unique = digest_of(name.encode(errors="replace"))[:8]
    path = f"artifacts/{job.replica.name}/{stem}-{unique}{ending}"
    make_folder((job.results / path).parent)
    if isinstance(content, Path):
        shutil.copyfile(content, job.results / path)
    else:
        write_atomically(job.results / path, content)
    job.emit("artifact", kind=kind, name=name, path=path)


def _plain(values: Any) -> list[Any]:
    for unwrap in ("numpy", "to_numpy", "tolist"):
        values = getattr(values, unwrap)() if hasattr(values, unwrap) else values
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _cell(value: Any) -> Any:
    value = (
        value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value
    )
    if isinstance(value, float):
        return event_stream.number(value)
    return value if isinstance(value, (int, str, type(None))) else str(value)


def _numbers(function: str, values: Any) -> list[Any]:
    try:
        return [v if isinstance(v, int) else event_stream.number(float(v)) for v in _plain(values)]
    except (TypeError, ValueError):
        raise _bad(function, "numbers") from None


def _bad(function: str, expected: str) -> Error:
    return Error(
        "bad-artifact", f"`mlt.{function}` needs {expected}.", f"See `help(mlt.{function})`."
    )
