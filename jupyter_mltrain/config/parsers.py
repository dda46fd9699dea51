"""Parsers for the values of options.

Each takes text or a Python value. It raises `ValueError` with what it expected, in words that
complete the sentence "It takes ...".
"""

from __future__ import annotations

import contextlib
import datetime
import itertools
import keyword
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from . import values
from .words import with_straight_quotes

ROLES = ("chief", "worker", "ps", "evaluator")

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_LEAST_MEMORY = 16 << 20
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_MOST_CORES = 1024
_RESOURCE_ALIASES = {"gpu": "gpus", "nvidia.com/gpu": "gpus"}
_PARAMETER = r"[^\W\d][\w.\[\]'\"/-]*"
_VARIABLE = r"[A-Z_][A-Z0-9_]*"  # only such a name starts a second pair: RUST_LOG=info,app=debug


class Text(str):
    """A value as it was typed, whose type is decided later by the parameter that it sets."""


def whole_number(least: int, most: int) -> Callable[[Any], int]:
    """Return a parser of the whole numbers from `least` to `most`."""
    expected = f"a whole number from {least} to {most}"

    def parse(value: Any) -> int:
        if isinstance(value, str):
            value = values.number(value, prefers_whole=True)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        try:
            number = operator.index(value)
        except TypeError:
            raise ValueError(f"{expected}, in digits alone") from None
        if isinstance(value, bool) or not least <= number <= most:
            raise ValueError(expected)
        return number

    return parse


gpu_count = whole_number(0, 64)


def number(value: Any) -> float:
    """Parse a finite number."""
    if isinstance(value, str):
        value = values.number(value)
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(float(value)):
            return float(value)
    raise ValueError("a number, such as 0.95 or 1e-3")


def flag(value: Any) -> bool:
    """Parse a boolean, or a word for one such as `yes` or `off`."""
    truth = values.boolean(str(value))
    if truth is None:
        raise ValueError("true or false")
    return truth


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
    written = _as_python(written)
    if not is_expression(written):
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
        written = _as_python(items.strip())
        if not is_expression(written):
            raise ValueError(form)
        return identifier(name), Text(written)
    if not isinstance(items, Iterable):
        raise ValueError(form)
    return identifier(name), items


def _as_python(written: str) -> str:
    """Straighten curly quotes, unless they are inside the expression's own strings."""
    return written if is_expression(written) else with_straight_quotes(written)


def is_expression(written: str) -> bool:
    try:
        compile(written, "", "eval")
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
        for choice in choices:
            if isinstance(value, str) and value.strip().lower().replace("_", "-") == choice.lower():
                return choice
        raise ValueError(" or ".join(f"`{choice}`" for choice in choices))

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

    It takes Kubernetes's units in any case, also with a space before them or a `B` after them. It
    refuses a bare `m`, which Kubernetes reads as thousandths of a byte.
    """
    match = re.fullmatch(rf"{_NUMBER}\s?(?!m$)(?i:([kmgt]i?|)b?)", str(value).strip())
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
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", written):
        written = "{}h{}m{}s".format(*clock.groups())
    part = rf"{_NUMBER}\s?([a-z]+)\s?"
    if re.fullmatch(f"(?:{part})+", written):
        parts = re.findall(part, written)
        seconds = sum(float(count) * _SECONDS_PER_UNIT.get(unit, math.nan) for count, unit in parts)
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
extended_resource = matching(rf"{_NAME}/[\w.-]+", "a resource's name, such as amd.com/gpu")
tag = matching(r"\w[\w.:/-]{0,62}", "one word of letters, digits and dashes, such as baseline")
url = matching(r"\w+://[^\0]*", "a URL of Apprise's, such as ntfys://ntfy.example.com/training")
image = matching(r"[\w][\w./:@-]*", "an image's name, such as tensorflow/tensorflow:2.22.0")
requirement = matching(
    r"(?![\w.,=<>~!*-]+(,\s*|\s+)[A-Za-z])[^-<>=!\0][^\0]*",
    "one requirement, such as scikit-learn==1.7.0, and no flags",
)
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
    return {name: str(item) for name, item in _pairs(_apart(value, _LABEL), "LABEL=VALUE").items()}


def each(parse: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    """Return a parser that applies `parse` to every value of a repeated option.

    Text that is not one value may be several, with commas between them.
    """

    def parse_item(item: Any) -> list[Any]:
        try:
            return [parse(item)]
        except ValueError:
            if not isinstance(item, str):
                raise
        return [parse(piece.strip()) for piece in values.split(item)]

    return lambda value: [parsed for item in _items(value) for parsed in parse_item(item)]


def identifiers(value: Any) -> list[str]:
    """Parse names of variables, which commas may separate, and drop repeats."""
    names = (name.strip() for item in _items(value) for name in text(item).split(","))
    return [identifier(name) for name in dict.fromkeys(names)]


def environment(value: Any) -> dict[str, str]:
    """Parse `NAME=VALUE` pairs into environment variables."""
    pairs = _pairs(_apart(value, _VARIABLE), "NAME=VALUE")
    variables = {name: str(item) for name, item in pairs.items()}
    for name, item in variables.items():
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", name) or "\0" in item:
            raise ValueError("NAME=VALUE, with a name made of letters, digits and underscores")
        if name == "TF_CONFIG":
            raise ValueError("any variable but TF_CONFIG, which is made for each replica")
    return variables


def assignments(value: Any) -> dict[str, Any]:
    """Parse `NAME=VALUE` pairs whose names are parameters."""
    return {parameter_name(name): item for name, item in paths(value).items()}


def paths(value: Any) -> dict[str, Any]:
    """Parse `NAME=VALUE` pairs for a spec, where a name may be the path of a field."""
    return _pairs(_apart(value, _PARAMETER, may_be_prose=True), "NAME=VALUE")


def spaces(value: Any) -> dict[str, Any]:
    """Parse `NAME=SPACE` pairs. `config.spaces` reads each space once its type is known."""
    items = _apart(value, _PARAMETER)
    pairs = [pair for item in items for pair in _pairs(item, "NAME=SPACE").items()]
    named = {parameter_name(name): space for name, space in pairs}
    if len(named) < len(pairs):
        raise ValueError("each name once. List its values together, as in optimizer=adam,sgd")
    return named


def parameter_name(name: str) -> str:
    """Accept a variable or a field of one, and return `cfg["lr"]` as `cfg.lr`."""
    dotted = re.sub(r"""\[['"]?([\w-]+)['"]?\]""", r".\1", name)
    variable, *keys = dotted.split(".")
    is_variable = variable.isidentifier() and not keyword.iskeyword(variable)
    if not is_variable or not all(re.fullmatch(r"[\w-]+", key) for key in keys):
        raise ValueError("the name of a variable, such as learning_rate, or of a field: cfg.lr")
    return dotted


def _apart(value: Any, name: str, *, may_be_prose: bool = False) -> list[Any]:
    """Return the values of a repeated option, with `a=1,b=2` taken for two of them."""
    found: list[Any] = []
    for item in _items(value):
        pairs = split_pairs(item, name) if isinstance(item, str) else [item]
        if may_be_prose and any(_ends_like_prose(*two) for two in itertools.pairwise(pairs)):
            raise ValueError(
                "NAME=VALUE once for each name. Text with `, name=` in it needs quotes of its "
                """own, as in "note='first, lr=0.1'\""""
            )
        found += pairs
    return found


def split_pairs(text: str, name: str = _PARAMETER) -> list[str]:
    """Split text at each comma that a name and `=` follow, unless its first value has an `=`."""
    first, *pieces = values.split(text)
    if first.count("=") != 1:
        return [text]
    pairs = [first]
    for piece in pieces:
        if re.match(rf"\s*(?:{name})\s*=(?!=)", piece):
            pairs.append(piece)
        else:
            pairs[-1] += f",{piece}"
    return pairs


def _ends_like_prose(pair: str, following: str) -> bool:
    """Tell whether the comma between two pairs may be that of a sentence."""
    value = pair.partition("=")[2].strip()
    return not values.is_literal(value) and (" " in value or following[0].isspace())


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
