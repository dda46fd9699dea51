"""Carries the settings that libraries keep for a whole process, such as `pandas.set_option`."""

from __future__ import annotations

import contextlib
import functools
import importlib.abc
import importlib.machinery
import importlib.util
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from ..job import Job
from . import mlflow_state, pickler
from .loading import Loading

Settings = dict[str, bytes]  # each is pickled alone, as the receiver may be unable to load one

_DECIMAL_SETTINGS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_OWN_PLOT_SETTINGS = ("backend", "backend_fallback", "interactive")
_COLORMAP = "image.cmap"


class _Library(NamedTuple):
    """Reads and writes one library's settings. Each function is given its module."""

    read: Callable[[Any], dict[str, Any]]
    write: Callable[[Any, str, Any], Any]
    defaults: Callable[[Any], dict[str, Any]] = lambda _: {}
    prepare_in_job: Callable[[Any, Job], None] = lambda _, __: None
    acts_unasked: str = ""  # a setting that counts even for code that never imports the library


def _read_numpy(numpy: Any) -> dict[str, Any]:
    return {**numpy.get_printoptions(), "errors": numpy.geterr()}


def _write_numpy(numpy: Any, name: str, value: Any) -> None:
    if name == "errors":
        numpy.seterr(**value)
    else:  # each call resets the formatter
        numpy.set_printoptions(**{"formatter": numpy.get_printoptions()["formatter"], name: value})


def _read_pandas(pandas: Any) -> dict[str, Any]:
    config = pandas._config.config
    # `get_option` would warn of each option that is deprecated.
    return {
        name: functools.reduce(dict.__getitem__, name.split("."), config._global_config)
        for name in config._registered_options
    }


def _pandas_defaults(pandas: Any) -> dict[str, Any]:
    options = pandas._config.config._registered_options
    return {name: option.defval for name, option in options.items()}


def _plot_settings(matplotlib: Any, parameters: Any) -> dict[str, Any]:
    """Return the parameters, with the colors of the colormap, which may be one of seaborn's."""
    settings = {name: parameters[name] for name in parameters if name not in _OWN_PLOT_SETTINGS}
    chosen, colors = settings[_COLORMAP], None
    if isinstance(chosen, str) and chosen in getattr(matplotlib, "colormaps", ()):
        colormap = matplotlib.colormaps[chosen]
        colors = colormap(range(colormap.N)).tolist()
    return {**settings, _COLORMAP: (chosen, colors)}


def _write_plot_setting(matplotlib: Any, name: str, value: Any) -> None:
    if name == _COLORMAP:
        value, colors = value
        if colors and value not in matplotlib.colormaps:
            matplotlib.colormaps.register(matplotlib.colors.ListedColormap(colors, value))
    matplotlib.rcParams[name] = value


def _read_decimal(decimal: Any) -> dict[str, Any]:
    context = decimal.getcontext()
    settings = {name: getattr(context, name) for name in _DECIMAL_SETTINGS}
    return {**settings, "traps": dict(context.traps)}


_LIBRARIES = {
    "decimal": _Library(
        _read_decimal, lambda decimal, name, value: setattr(decimal.getcontext(), name, value)
    ),
    "matplotlib": _Library(
        lambda matplotlib: _plot_settings(matplotlib, matplotlib.rcParams),
        _write_plot_setting,
        lambda matplotlib: _plot_settings(matplotlib, matplotlib.rcParamsDefault),
    ),
    "mlflow": _Library(
        mlflow_state.read,
        mlflow_state.write,
        mlflow_state.not_sent_to_a_job,
        mlflow_state.prepare_in_job,
        acts_unasked=mlflow_state.AUTOLOG,
    ),
    "numpy": _Library(_read_numpy, _write_numpy),
    "pandas": _Library(
        _read_pandas, lambda pandas, name, value: pandas.set_option(name, value), _pandas_defaults
    ),
    "sklearn": _Library(
        lambda sklearn: sklearn.get_config(),
        lambda sklearn, name, value: sklearn.set_config(**{name: value}),
    ),
    "sys": _Library(
        lambda _: {"recursion limit": sys.getrecursionlimit()},
        lambda _, __, limit: sys.setrecursionlimit(limit),
    ),
}

# In a job, each library's settings as they were once those of the notebook had been applied.
_received: dict[str, dict[str, Any]] = {}
# In a job, what `capture` would have given for each library before that.
defaults: dict[str, Settings] = {}


def capture() -> dict[str, Any]:
    """Return the settings that are not the defaults, and those that this job has changed."""
    set_up, changed = {}, {}
    for name, library in _LIBRARIES.items():
        if module := sys.modules.get(name):
            with contextlib.suppress(AttributeError, KeyError):  # a namesake, or another version
                settings = library.read(module)
                set_up[name] = _pickle_differences(settings, library.defaults(module))
                changed[name] = _pickle_differences(settings, _received.get(name, settings))
    return {"set_up": set_up, "changed": changed}


def restore(state: dict[str, Any]) -> None:
    """Take on the notebook's settings in a job, or in the notebook those that a job changed."""
    given = state["set_up" if Job.current else "changed"]
    waiting = {}
    for name, library in _LIBRARIES.items():
        if Job.current and library.acts_unasked in given.get(name, {}):
            _import_for(Job.current, name, library.acts_unasked)
        if name in sys.modules:
            _apply(name, given.get(name, {}))
        elif Job.current or given.get(name):
            waiting[name] = given.get(name, {})
    if waiting:
        if _ON_IMPORT not in sys.meta_path:
            sys.meta_path.insert(0, _ON_IMPORT)
        _ON_IMPORT.waiting.update(waiting)


def _import_for(job: Job, name: str, setting: str) -> None:
    try:
        importlib.import_module(name)
    except ImportError:
        message = f"The notebook has turned on `{name}`'s `{setting}`, but the job lacks `{name}`."
        job.finding("setup-left-behind", message, f"Add `--pip {name}`.")


def _pickle_differences(settings: dict[str, Any], others: dict[str, Any]) -> Settings:
    pickled = {}
    for name, value in settings.items():
        with contextlib.suppress(Exception):  # comparing and pickling may run the user's code
            if name not in others or value != others[name]:
                dump = pickler.Dump({}, ())
                dump.add(name, value)
                pickled[name] = dump.stream.getvalue()
    return pickled


def _apply(name: str, settings: Settings) -> None:
    library, module = _LIBRARIES[name], sys.modules[name]
    if Job.current and name not in defaults:
        with contextlib.suppress(AttributeError, KeyError):
            defaults[name] = _pickle_differences(library.read(module), library.defaults(module))
    if Job.current and name not in _received:
        with contextlib.suppress(AttributeError, ImportError):  # a namesake, or another version
            library.prepare_in_job(module, Job.current)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the sender has been told of what is deprecated
        for setting, pickled in settings.items():
            with contextlib.suppress(Exception):  # this version may not have it
                values, _ = pickler.load(pickled, (), Loading({}))
                library.write(module, setting, values[setting])
    if Job.current:
        with contextlib.suppress(AttributeError, KeyError):
            _received[name] = library.read(module)


class _OnImport(importlib.abc.MetaPathFinder):
    """Applies a library's settings once it is imported, so that no job imports it just for them."""

    def __init__(self) -> None:
        self.waiting: dict[str, Settings] = {}

    def find_spec(
        self, fullname: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in self.waiting:
            return None
        settings = self.waiting.pop(fullname)  # so that the other finders are asked
        spec = importlib.util.find_spec(fullname)
        self.waiting[fullname] = settings
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _Loader(fullname, spec.loader.path)
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    """Runs a library's module, and then applies the settings that wait for it."""

    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        _apply(self.name, _ON_IMPORT.waiting.pop(self.name, {}))


_ON_IMPORT = _OnImport()
