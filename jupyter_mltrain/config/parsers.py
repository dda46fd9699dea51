"""Parsers for the values of options.

Each takes text or a Python value. It raises `ValueError` with what it expected, in words that
complete the sentence "It takes ...".
"""

from __future__ import annotations

import ast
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
_LEAST_MEMORY = 16 << 20
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MOST_CORES = 1024
_RESOURCE_ALIASES = {"gpu": "gpus", "nvidia.com/gpu": "gpus"}
_TRUE_WORDS = ("1", "true", "yes", "on")
_FALSE_WORDS = ("0", "false", "no", "off")


class Text(str):
    """A value as it was typed, whose type is decided later by the parameter that it sets."""


def whole_number(least: int, most: int) -> Callable[[Any], int]:
    """Return a parser of the whole numbers from `least` to `most`."""
    expected = f"a whole number from {least} to {most}"

    def parse(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            raise ValueError(expected) from None
        if isinstance(value, bool) or not least <= number <= most:
            raise ValueError(expected)
        return number

    return parse


gpu_count = whole_number(0, 64)


def number(value: Any) -> float:
    """Parse a finite number."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(float(value)):
            return float(value)
    raise ValueError("a number")


def flag(value: Any) -> bool:
    """Parse a boolean, or a word for one such as `yes` or `off`."""
    word = str(value).strip().lower()
    if word not in _TRUE_WORDS + _FALSE_WORDS:
        raise ValueError("true or false")
    return word in _TRUE_WORDS


def text(value: Any) -> str:
    """Accept a path, or text that is not blank and has no NUL character."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("some text")
    return value


def run_name(value: Any) -> str:
    """Accept a run's name, or a run."""
    return text(getattr(value, "name", value))


def step_name(value: Any) -> str:
    """Accept a step's name, or a step."""
    return text(getattr(value, "name", value)).strip()


def condition(value: Any) -> str:
    """Accept a boolean or the source of a Python expression, and return it as source."""
    written = str(value) if isinstance(value, bool) else text(value).strip()
    if not _is_expression(written):
        raise ValueError('a Python expression in quotes, such as "accuracy > 0.9"')
    return written


def loop(value: Any) -> tuple[str, Any]:
    """Parse `ITEM=LIST` into the item's name, and either the list or its expression as `Text`."""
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
    """Accept the IANA name of a time zone."""
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(text(value).strip()).key
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("the name of a time zone, such as Europe/Paris or UTC") from None


def path(value: Any) -> str:
    """Accept a path, and expand a leading `~`."""
    return os.path.expanduser(text(value))  # noqa: PTH111 (pathlib raises on an unknown user)


def one_of(*choices: str) -> Callable[[Any], str]:
    """Return a parser that accepts only the given words."""

    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(" or ".join(f"`{choice}`" for choice in choices))
        return str(value)

    return parse


def identifier(value: Any) -> str:
    """Accept a name that a Python variable can have."""
    if not isinstance(value, str) or not value.isidentifier() or keyword.iskeyword(value):
        raise ValueError("the name of a variable")
    return value


def cores(value: Any) -> float:
    """Parse a number of cores, in which `m` stands for thousandths."""
    match = re.fullmatch(rf"{_NUMBER}(m?)", str(value).strip())
    count = _quantity(match[1], match[2]) if match else 0
    if not 0.001 <= count <= _MOST_CORES:
        raise ValueError(f"a number of cores up to {_MOST_CORES}, such as 2, 0.5 or 500m")
    return count


def memory(value: Any) -> int:
    """Parse an amount of memory into bytes.

    It takes Kubernetes's units, also with a space before them or a `B` after them. It refuses `m`,
    which Kubernetes reads as thousandths of a byte.
    """
    match = re.fullmatch(rf"{_NUMBER} ?([kKMGT]i?|)B?", str(value).strip())
    size = _quantity(match[1], match[2].capitalize()) if match else 0
    if not _LEAST_MEMORY <= size < math.inf:
        raise ValueError("an amount of 16Mi or more with its unit, such as 512Mi, 2048M or 4Gi")
    return int(size)


def _quantity(amount: str, unit: str) -> float:
    """Return the value of a Kubernetes quantity. Only one with a unit pays for the slow import."""
    if not unit:
        return float(amount)
    from kubernetes.utils import parse_quantity

    return float(parse_quantity(amount + unit))


def duration(value: Any) -> float:
    """Parse a `timedelta`, a number of seconds or text such as `1h30m` into seconds."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    written = str(value).strip().lower()
    if re.fullmatch(_NUMBER, written):
        written += "s"
    seconds = 0.0
    if re.fullmatch(rf"({_NUMBER}[smhd] ?)+", written):
        parts = re.findall(rf"{_NUMBER}(\w)", written)
        seconds = sum(float(count) * _SECONDS_PER_UNIT[unit] for count, unit in parts)
    if not 0 < seconds < math.inf:
        raise ValueError("a length of time, such as 90s, 15m or 1h30m")
    return seconds


def existing(kind: str, test: Callable[[Path], bool]) -> Callable[[Any], str]:
    """Return a parser of the paths that pass `test`. Its error calls such a path `kind`."""

    def parse(value: Any) -> str:
        with contextlib.suppress(OSError):
            if test(Path(path(value))):
                return path(value)
        raise ValueError(
            f"{kind} that exists, with no wildcards. The current folder is {Path.cwd()}"
        )

    return parse


def file_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a BOM. Raise `ValueError` for any other encoding."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None


def matching(pattern: str, expected: str) -> Callable[[Any], str]:
    """Return a parser of the text that matches `pattern`. Its error says `expected`."""

    def parse(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
            raise ValueError(expected)
        return value.strip()

    return parse


_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_FOLDER = r"(/(?!\.\.(?:/|:|$))[^/:\0]*)"  # one part of a path, other than `..`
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
    """Parse `LABEL=VALUE` pairs."""
    return {name: str(item) for name, item in _pairs(value, "LABEL=VALUE").items()}


def each(parse: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    """Return a parser that applies `parse` to every value of a repeated option."""
    return lambda value: [parse(item) for item in _items(value)]


def identifiers(value: Any) -> list[str]:
    """Parse names of variables, which commas may separate, and drop repeats."""
    names = (name.strip() for item in _items(value) for name in text(item).split(","))
    return [identifier(name) for name in dict.fromkeys(names)]


def environment(value: Any) -> dict[str, str]:
    """Parse `NAME=VALUE` pairs into environment variables."""
    variables = {name: str(item) for name, item in _pairs(value, "NAME=VALUE").items()}
    for name, item in variables.items():
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", name) or "\0" in item:
            raise ValueError("NAME=VALUE, with a name made of letters, digits and underscores")
        if name == "TF_CONFIG":
            raise ValueError("any variable but TF_CONFIG, which is made for each replica")
    return variables


def assignments(value: Any) -> dict[str, Any]:
    """Parse `NAME=VALUE` pairs whose names are Python variables."""
    return {identifier(name): item for name, item in _pairs(value, "NAME=VALUE").items()}


def paths(value: Any) -> dict[str, Any]:
    """Parse `NAME=VALUE` pairs for a spec, where a name may be the path of a field."""
    return _pairs(value, "NAME=VALUE")


def spaces(value: Any) -> dict[str, Any]:
    """Parse `NAME=SPACE` pairs. `config.spaces` reads each space once its type is known."""
    pairs = [pair for item in _items(value) for pair in _pairs(item, "NAME=SPACE").items()]
    if len(dict(pairs)) < len(pairs):
        raise ValueError("each name once. List its values together, as in optimizer=adam,sgd")
    return {identifier(name): space for name, space in pairs}


def resources(value: Any) -> dict[str, dict[str, Any]]:
    """Parse entries such as `ps:cpu=4,memory=2G` into the amounts of each role."""
    form = "ROLE:cpu=Q,memory=Q,gpus=N,cpu-limit=Q,memory-limit=Q, where ROLE is one of "
    form += ", ".join(ROLES)
    by_role: dict[str, dict[str, Any]] = {}
    for item in _items(value):
        for role, amounts in _pairs(item, form, separator=":").items():
            if role.lower() not in ROLES:
                raise ValueError(form)
            by_role.setdefault(role.lower(), {}).update(_amounts(amounts, form))
    return by_role


def _amounts(value: Any, form: str) -> dict[str, Any]:
    """Parse the amounts of one role, such as `cpu=4,memory=2G`."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "cpu": cores,
        "cpu_limit": cores,
        "memory": memory,
        "memory_limit": memory,
        "gpus": gpu_count,
    }
    if isinstance(value, str):
        value = value.split(",")
    given = {
        _RESOURCE_ALIASES.get(name, name.replace("-", "_")): amount
        for name, amount in _pairs(value, form).items()
    }
    if any(name not in parsers for name in given):
        raise ValueError(form)
    return {name: parsers[name](amount) for name, amount in given.items()}


def _items(value: Any) -> list[Any]:
    """Flatten the values of a repeated option into a list. Text and mappings stay whole."""
    if isinstance(value, (str, bytes, Mapping)) or not isinstance(value, Iterable):
        return [value]
    return [item for part in value for item in _items(part)]


def _pairs(value: Any, form: str, separator: str = "=") -> dict[str, Any]:
    """Merge mappings and `NAME=VALUE` texts. Raise `ValueError(form)` for anything else."""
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
