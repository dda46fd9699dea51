"""Saves one output of a run in a format of its own library, which the file's suffix names."""

from __future__ import annotations

import csv
import importlib
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import Error, describe

Save = Callable[[Any, Path], object]


def _method(name: str, **keywords: Any) -> Save:
    """Return what saves a value with one of its own methods."""
    return lambda value, path: getattr(value, name)(str(path), **keywords)


def _function(module: str, name: str) -> Save:
    """Return what saves a value with a library's function that takes the value and then a file."""

    def save(value: Any, path: Path) -> None:
        with path.open("wb") as file:
            getattr(importlib.import_module(module), name)(value, file)

    return save


def _keras_h5(model: Any, path: Path) -> None:
    if path.name.endswith(".weights.h5"):
        model.save_weights(str(path))
    else:
        model.save(str(path))


def _state_dict(holder: Any, path: Path) -> None:
    _TORCH_SAVE(holder.state_dict(), path)


def _npy(array: Any, path: Path) -> None:
    import numpy

    with path.open("wb") as file:
        numpy.save(file, array, allow_pickle=False)


def _npz(arrays: Any, path: Path) -> None:
    import numpy

    named = arrays if isinstance(arrays, dict) else {"arr_0": arrays}
    with path.open("wb") as file:
        numpy.savez_compressed(file, **named)


def _array_csv(array: Any, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(array.reshape(len(array), -1).tolist())


def _frame_csv(frame: Any, path: Path) -> None:
    has_row_numbers = frame.index.name is None and list(frame.index) == list(range(len(frame)))
    frame.to_csv(path, index=not has_row_numbers)


def _json(value: Any, path: Path) -> None:
    def as_list(item: Any) -> Any:
        if not hasattr(item, "tolist"):
            raise TypeError(f"JSON has no {type(item).__name__}")
        return item.tolist()

    path.write_text(json.dumps(value, indent=2, default=as_list) + "\n", encoding="utf-8")


def _text(text: str, path: Path) -> None:
    path.write_text(text, encoding="utf-8")


def _bytes(data: bytes, path: Path) -> None:
    path.write_bytes(data)


_TORCH_SAVE = _function("torch", "save")
_JOBLIB = _function("joblib", "dump")
_ANY_SUFFIX = "*"

# By the package and the name of a class that the value is an instance of. The first suffix of the
# first class that fits is the default.
_FORMATS: dict[str, dict[str, Save]] = {
    "keras.Model": {".keras": _method("save"), ".h5": _keras_h5},
    "tf_keras.Model": {".keras": _method("save"), ".h5": _keras_h5},
    "keras.History": {".json": lambda value, path: _json(value.history, path)},
    "transformers.PushToHubMixin": {"": _method("save_pretrained")},
    "torch.Module": {".pt": _state_dict, ".pth": _state_dict},
    "torch.Optimizer": {".pt": _state_dict, ".pth": _state_dict},
    "torch.Tensor": {".pt": _TORCH_SAVE, ".pth": _TORCH_SAVE, ".npy": _npy},
    "xgboost.XGBModel": {".ubj": _method("save_model"), ".json": _method("save_model")},
    "xgboost.Booster": {".ubj": _method("save_model"), ".json": _method("save_model")},
    "lightgbm.Booster": {".txt": _method("save_model")},
    "sklearn.BaseEstimator": {".joblib": _JOBLIB},
    "pandas.NDFrame": {
        ".csv": _frame_csv,
        ".parquet": _method("to_parquet"),
        ".json": _method("to_json", double_precision=15),
    },
    "polars.DataFrame": {".csv": _method("write_csv"), ".parquet": _method("write_parquet")},
    "numpy.ndarray": {".npy": _npy, ".npz": _npz, ".csv": _array_csv, ".json": _json},
    "numpy.generic": {".json": _json},
    "tensorflow.Tensor": {".npy": _npy},
    "jax.Array": {".npy": _npy},
    "matplotlib.Figure": dict.fromkeys((".png", ".svg", ".pdf"), _method("savefig")),
    "plotly.BaseFigure": {".html": _method("write_html"), ".json": _method("write_json")},
    "PIL.Image": dict.fromkeys((".png", ".jpg"), _method("save")),
    "builtins.str": {".txt": _text, ".json": _json, _ANY_SUFFIX: _text},
    "builtins.bytes": {".bin": _bytes, _ANY_SUFFIX: _bytes},
    "builtins.dict": {".json": _json, ".npz": _npz, ".pt": _TORCH_SAVE},
    **{f"builtins.{kind}": {".json": _json} for kind in ("list", "tuple", "int", "float")},
    "builtins.object": {".pkl": _function("cloudpickle", "dump"), ".joblib": _JOBLIB},
}


def default_suffix(value: Any) -> str:
    """Return the suffix of the format that is most usual for a value."""
    return next(iter(_formats_of(value)))


def save(name: str, value: Any, path: Path) -> None:
    """Write a value to a file, which is then whole or as it was before."""
    formats = _formats_of(value)
    suffix = path.suffix.lower()
    kind = type(value).__name__
    offered = ", ".join(each or "a folder" for each in formats if each != _ANY_SUFFIX)
    hint = f"A value of the type `{kind}` can be saved as: {offered}."
    write = formats.get(suffix) or formats.get(_ANY_SUFFIX)
    if write is None:
        reason = f"cannot be saved as {suffix}" if suffix else "needs a file name with a suffix"
        raise Error("bad-option", f"`{name}` {reason}.", hint)
    scratch = Path(tempfile.mkdtemp(dir=path.parent, prefix=".partial-"))
    try:
        draft = scratch / f"{path.stem}{suffix}"
        try:
            write(value, draft)
        except OSError:
            raise
        except Exception as error:
            message = f"`{name}` could not be saved as {suffix}: {describe(error)}"
            raise Error("cannot-save", message, hint) from None
        draft.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _formats_of(value: Any) -> dict[str, Save]:
    """Return how a value can be saved, by suffix."""
    classes = {f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(value).__mro__}
    formats: dict[str, Save] = {}
    for class_name, own in _FORMATS.items():
        if class_name in classes:
            formats |= {suffix: write for suffix, write in own.items() if suffix not in formats}
    return formats
