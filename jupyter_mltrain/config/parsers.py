"""Parsers for option values. Each takes text or a Python value, and raises `ValueError` with
what it expected, worded to follow "it takes"."""

from __future__ import annotations

import ast
import codecs
import contextlib
import datetime
import keyword
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

ROLES = ("chief", "worker", "ps", "evaluator")

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_MEMORY_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_LEAST_MEMORY = 16 << 20
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MOST_CORES = 1024
_ALIASES = {"gpu": "gpus", "nvidia.com/gpu": "gpus"}


class Text(str):
    """A `--set` value as it was typed, to be read as the type of its parameter."""


def whole_number(least: int, most: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            number = least - 1
        if isinstance(value, bool) or not least <= number <= most:
            raise ValueError(f"a whole number from {least} to {most}")
        return number

    return parse


gpu_count = whole_number(0, 64)


def number(value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(float(value)):
            return float(value)
    raise ValueError("a number")


def flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("true or false")
    return word in ("1", "true", "yes", "on")


def text(value: Any) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("some text")
    return value


def run_name(value: Any) -> str:
    return text(getattr(value, "name", value))


def step_name(value: Any) -> str:
    return text(getattr(value, "name", value)).strip()


def condition(value: Any) -> str:
    written = str(value) if isinstance(value, bool) else text(value).strip()
    if not _is_expression(written):
        raise ValueError('a Python expression in quotes, such as "accuracy > 0.9"')
    return written


def loop(value: Any) -> tuple[str, Any]:
    """The item's name, with a list or with the expression that gives one, as `Text`."""
    form = "ITEM=LIST, such as fold=range(5), lr=[0.1,0.01] or city=cities"
    pairs = _pairs(value, form)
    if len(pairs) != 1:
        raise ValueError(form)
    [(name, items)] = pairs.items()
    if isinstance(items, str):
        if not _is_expression(items.strip()):
            raise ValueError(form)
        return identifier(name), Text(items.strip())
    if not isinstance(items, Iterable):
        raise ValueError(form)
    return identifier(name), items


def _is_expression(written: str) -> bool:
    try:
        compile(ast.parse(written, mode="eval"), "", "eval")
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def time_zone(value: Any) -> str:
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(text(value).strip()).key
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("the name of a time zone, such as Europe/Paris or UTC") from None


def path(value: Any) -> str:
    return os.path.expanduser(text(value))  # noqa: PTH111 (pathlib raises on an unknown user)


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(" or ".join(f"`{choice}`" for choice in choices))
        return str(value)

    return parse


def identifier(value: Any) -> str:
    if not isinstance(value, str) or not value.isidentifier() or keyword.iskeyword(value):
        raise ValueError("the name of a variable")
    return value


def cores(value: Any) -> float:
    match = re.fullmatch(rf"{_NUMBER}(m?)", str(value).strip())
    count = float(match[1]) / (1000 if match[2] else 1) if match else 0
    if not 0.001 <= count <= _MOST_CORES:
        raise ValueError(f"a number of cores up to {_MOST_CORES}, such as 2, 0.5 or 500m")
    return count


def memory(value: Any) -> int:
    """Bytes. As in Kubernetes, `M` is 1000 squared, `Mi` 1024 squared, and `m` no megabyte."""
    match = re.fullmatch(rf"{_NUMBER} ?([kKMGT]?)(i?)B?", str(value).strip())
    size = 0.0
    if match:
        size = float(match[1]) * (1024 if match[3] else 1000) ** _MEMORY_UNITS[match[2].lower()]
    if not _LEAST_MEMORY <= size < math.inf:
        raise ValueError("an amount of 16Mi or more with its unit, such as 512Mi, 2048M or 4Gi")
    return int(size)


def duration(value: Any) -> float:
    """Seconds."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    written = re.sub(rf"^{_NUMBER}$", r"\1s", str(value).strip().lower())
    seconds = 0.0
    if re.fullmatch(rf"({_NUMBER}[smhd] ?)+", written):
        seconds = sum(
            float(n) * _SECONDS[unit] for n, unit in re.findall(rf"{_NUMBER}(\w)", written)
        )
    if not 0 < seconds < math.inf:
        raise ValueError("a length of time, such as 90s, 15m or 1h30m")
    return seconds


def existing(kind: str, test: Callable[[Path], bool]) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        with contextlib.suppress(OSError):
            if test(Path(path(value))):
                return path(value)
        raise ValueError(
            f"{kind} that exists, with no wildcards. The current folder is {Path.cwd()}"
        )

    return parse


def file_text(path: Path) -> str:
    """A file that a user wrote, in UTF-8 or in the UTF-16 that Windows's shell saves."""
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig")


def matching(pattern: str, expected: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
            raise ValueError(expected)
        return value.strip()

    return parse


_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_FOLDER = r"(/(?!\.\.(?:/|:|$))[^/:\0]*)"  # a step of a path, but not up
_LABEL = r"[\w./-]+"

namespace = matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace's name, such as team-a")
object_name = matching(_NAME, "a name of lower-case letters, digits and dashes")
image = matching(r"[\w][\w./:@-]*", "an image's name, such as tensorflow/tensorflow:2.22.0")
requirement = matching(r"[^-\0][^\0]*", "a requirement, such as scikit-learn==1.7.0, and no flags")
volume = matching(rf"{_NAME}{_FOLDER}*:{_FOLDER}+", "a claim and a path, such as datasets:/data")
secret = matching(rf"{_NAME}(:{_FOLDER}+)?", "a Secret's name, and perhaps a path: keys:/etc/keys")
store = matching(
    rf"(pvc://)?{_NAME}{_FOLDER}*|s3://[\w.-]+{_FOLDER}*",
    "pvc://CLAIM[/FOLDER] or s3://BUCKET[/PREFIX]",
)
toleration = matching(
    rf"{_LABEL}(=[\w.-]*)?(:(NoSchedule|PreferNoSchedule|NoExecute))?",
    "a taint, such as dedicated=ml:NoSchedule",
)


def labels(value: Any) -> dict[str, str]:
    return {name: str(item) for name, item in _pairs(value, "LABEL=VALUE").items()}


def each(parse: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda value: [parse(item) for item in _items(value)]


def identifiers(value: Any) -> list[str]:
    names = (name.strip() for item in _items(value) for name in text(item).split(","))
    return [identifier(name) for name in dict.fromkeys(names)]


def environment(value: Any) -> dict[str, str]:
    variables = {name: str(item) for name, item in _pairs(value, "NAME=VALUE").items()}
    for name, item in variables.items():
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", name) or "\0" in item:
            raise ValueError("NAME=VALUE, with a name made of letters, digits and underscores")
        if name == "TF_CONFIG":
            raise ValueError("any variable but TF_CONFIG, which is made for each replica")
    return variables


def assignments(value: Any) -> dict[str, Any]:
    return {identifier(name): item for name, item in _pairs(value, "NAME=VALUE").items()}


def paths(value: Any) -> dict[str, Any]:
    """As `assignments`, for a spec, whose names may be paths."""
    return _pairs(value, "NAME=VALUE")


def spaces(value: Any) -> dict[str, Any]:
    """As they were given. `spec.spaces` reads them, once the parameters' types are known."""
    pairs = [pair for item in _items(value) for pair in _pairs(item, "NAME=SPACE").items()]
    if len(dict(pairs)) < len(pairs):
        raise ValueError("each name once. List its values together, as in optimizer=adam,sgd")
    return {identifier(name): space for name, space in pairs}


def resources(value: Any) -> dict[str, dict[str, Any]]:
    form = "ROLE:cpu=Q,memory=Q,gpus=N,cpu-limit=Q,memory-limit=Q, where ROLE is one of "
    form += ", ".join(ROLES)
    parsers: dict[str, Callable[[Any], Any]] = {"cpu": cores, "memory": memory, "gpus": gpu_count}
    parsers |= {"cpu_limit": cores, "memory_limit": memory}
    by_role: dict[str, dict[str, Any]] = {}
    for item in _items(value):
        for role, amounts in _pairs(item, form, separator=":").items():
            given = _pairs(amounts.split(",") if isinstance(amounts, str) else amounts, form)
            given = {_ALIASES.get(name, name.replace("-", "_")): v for name, v in given.items()}
            if role.lower() not in ROLES or not given.keys() <= parsers.keys():
                raise ValueError(form)
            parsed = {name: parsers[name](amount) for name, amount in given.items()}
            by_role.setdefault(role.lower(), {}).update(parsed)
    return by_role


def _items(value: Any) -> list[Any]:
    """An option that can repeat takes one value, a list or a mapping."""
    if isinstance(value, (str, bytes, Mapping)) or not isinstance(value, Iterable):
        return [value]
    return [item for part in value for item in _items(part)]


def _pairs(value: Any, form: str, separator: str = "=") -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for item in _items(value):
        if isinstance(item, Mapping):
            pairs.update({str(name): part for name, part in item.items()})
        elif isinstance(item, str) and separator in item:
            name, _, rest = item.partition(separator)
            pairs[name.strip()] = Text(rest)
        else:
            raise ValueError(form)
    return pairs
