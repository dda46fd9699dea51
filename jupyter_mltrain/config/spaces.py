"""Reads `--param NAME=SPACE`."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..errors import Error
from ..runtime import spaces
from ..runtime.masking import find_secrets
from ..runtime.spaces import Choices, Dimension, Range
from .parsers import Text

MOST_CHOICES = 1000

_LONGEST_CHOICE, _LARGEST_WHOLE = 1000, 2**53
_NUMBER = r"[-+]?(?:\d[\d_]*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.(?!\.)\s*({_NUMBER})(?:\s*:\s*((?i:log)|{_NUMBER}))?")
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|.""", re.DOTALL)
_FORMS = "A space is 16..20, 0.0..0.5, either with `:log` or `:STEP`, or a list such as adam,sgd."

Reader = Callable[[Any], Any]  # gives a choice its type, or refuses it


def dimension(name: str, given: Any, read: Reader, *, is_fraction: bool = False) -> Dimension:
    """`given` is text, a `range` or a collection. For a fraction, 0..1 is more than two points."""
    try:
        if isinstance(given, str):
            return _from_text(name, given.strip(), read, is_fraction)
        if type(given) is tuple and [type(end) in (int, float) for end in given] == [True, True]:
            hint = 'Write "{0}..{1}" for the range, or [{0}, {1}] for the two.'.format(*given)
            raise _Malformed("is a pair, which could be a range or two values", hint)
        if isinstance(given, range) and given:
            ends = sorted((given[0], given[-1]))
            return _range(*ends, log=False, step=abs(given.step) if given.step != 1 else None)
        if isinstance(given, (set, frozenset)):
            given = sorted(given, key=repr)
        if isinstance(given, (Mapping, bytes)) or not isinstance(given, Iterable):
            raise _Malformed(
                f"is of type `{type(given).__name__}`", f"{_FORMS} `--set` gives one value."
            )
        return _choices(name, given.tolist() if hasattr(given, "tolist") else given, read)
    except _Malformed as problem:
        raise Error(
            "bad-space", f"The space of `{name}` {problem.args[0]}.", problem.args[1]
        ) from None


class _Malformed(Exception):
    """What is wrong with it, and what to do."""


def _from_text(name: str, text: str, read: Reader, is_fraction: bool) -> Dimension:
    if match := _RANGE.fullmatch(text):
        is_log = (match[3] or "").lower() == "log"
        numbers = [_number(part) for part in match.groups()[: 2 if is_log else 3] if part]
        if is_fraction or not all(isinstance(number, int) for number in numbers):
            numbers = list(map(float, numbers))
        return _range(*numbers[:2], log=is_log, step=numbers[2] if numbers[2:] else None)
    pieces = _split(text)
    if len(pieces) == 1 and text[:1] + text[-1:] in ("[]", "()"):
        pieces = _split(text[1:-1].strip())
    if pieces[1:] and not pieces[-1]:
        del pieces[-1]
    for piece in pieces:
        is_range = ".." in piece and "/" not in piece and piece[0] not in "'\""
        if is_range or (pieces[1:] and not piece):
            raise _Malformed("is neither a range nor a list", _FORMS)
    choices = _choices(name, [Text(piece) for piece in _with_booleans(pieces) if piece], read)
    if choices.size == 1 and isinstance(spaces.value_of(choices.at(0)), str):
        raise _Malformed("is neither a range nor a list", f"{_FORMS} `--set` gives one value.")
    return choices


def _with_booleans(pieces: list[str]) -> list[str]:
    """Where nothing tells its type, the text "false" would count as true."""
    is_pair = sorted(piece.lower() for piece in pieces) == ["false", "true"]
    return [piece.title() for piece in pieces] if is_pair else pieces


def _number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if abs(whole := int(text)) <= _LARGEST_WHOLE:
            return whole
        raise _Malformed("has a bound that is too large", "Keep whole numbers below 2**53.")
    with contextlib.suppress(ValueError):
        if math.isfinite(2 * (number := float(text))):
            return number
    raise _Malformed(f"has `{text:.40}` where a number should be", _FORMS)


def _range(low: float, high: float, *, log: bool, step: float | None) -> Dimension:
    if low > high:
        raise _Malformed("has its bounds reversed", f"Write {Range(high, low, log, step)}.")
    if log and low <= 0:
        hint = "Start above zero, as in 1e-5..1:log, or leave `:log` out."
        raise _Malformed(f"is on a log scale, which cannot reach {low!r}", hint)
    if low == high:
        return Choices([repr(low)])
    if step is not None and not (high - low) / _LARGEST_WHOLE < step <= high - low:
        hint = "A step is above zero, and no wider than the range."
        raise _Malformed(f"has the step {step!r}", hint)
    return Range(low, high, log, step)


def _split(text: str) -> list[str]:
    """At the commas that are not inside brackets or quotes."""
    pieces, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces]


def _choices(name: str, given: Iterable[Any], read: Reader) -> Choices:
    items = list(itertools.islice(given, MOST_CHOICES + 1))
    if not items:
        raise _Malformed("is empty", _FORMS)
    if len(items) > MOST_CHOICES:
        raise _Malformed(
            f"lists more than {MOST_CHOICES:,} values", "Give a range, such as 1..5000."
        )
    values = list(map(read, items))
    if any(secret for value in values for secret in find_secrets(name, value)):
        hint = (
            "A search shows its values everywhere. Search over names, and look them up in the code."
        )
        raise _Malformed("looks like credentials", hint)
    texts = list(dict.fromkeys(map(repr, values)))
    for text in texts:
        try:
            spaces.value_of(text[:_LONGEST_CHOICE])
        except (ValueError, SyntaxError):
            hint = "Search over names or positions, and look the value up in the code."
            raise _Malformed("has a value that is too long, or not finite", hint) from None
    return Choices(texts)
