"""Parses the SPACE of `--param NAME=SPACE` into a dimension of a search."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..errors import Error
from ..runtime import spaces
from ..runtime.masking import find_secrets
from ..runtime.spaces import Choices, Dimension, Range
from . import values
from .parsers import Text
from .words import with_hyphens

MOST_CHOICES = 1000

_LONGEST_CHOICE = 1000
_LARGEST_WHOLE = 2**53
_NUMBER = r"[-+]?(?:\d[\d_]*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(
    rf"(?P<low>{_NUMBER})\s*\.\.(?!\.)\s*(?P<high>{_NUMBER})"
    rf"(?:\s*:\s*(?:(?P<log>(?i:log))|(?P<step>{_NUMBER})))?"
)
# Other ways in which people write a range.
_MISSPELLED_RANGE = re.compile(
    rf"(?:(?:log)?uniform|range)\(\s*({_NUMBER})\s*,\s*({_NUMBER})\s*\)"
    rf"|({_NUMBER})\s*(?:-|:|~|\.\.\.|\u2026|to)\s*({_NUMBER})(:log)?"
)
_FORMS = "A space is 16..20, 0.0..0.5, either with `:log` or `:STEP`, or a list such as adam,sgd."

Reader = Callable[[Any], Any]  # gives a choice its type, or refuses it


def dimension(name: str, given: Any, read: Reader, kind: type) -> Dimension:
    """Return the dimension that text, a `range` or a collection describes.

    `kind` is the type of the parameter: for a float 0..1 gives floats, and for an int 1e2..1e3
    gives whole numbers.
    """
    try:
        if isinstance(given, str):
            return _from_text(name, given.strip(), read, kind)
        return _from_object(name, given, read)
    except _Malformed as error:
        raise Error("bad-space", f"The space of `{name}` {error.problem}.", error.hint) from None
    except values.Unreadable as error:
        raise Error("bad-space", f"The space of `{name}` cannot be read.", str(error)) from None


class _Malformed(Exception):
    """A space that cannot be read. `problem` completes the sentence "The space of x ..."."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.hint = hint


def _from_object(name: str, given: Any, read: Reader) -> Dimension:
    """Return the dimension of a `range` or a collection."""
    if type(given) is tuple and len(given) == 2 and all(type(end) in (int, float) for end in given):
        low, high = given
        hint = f'Write "{low}..{high}" for the range, or [{low}, {high}] for the two.'
        raise _Malformed("is a pair, which could be a range or two values", hint)
    if isinstance(given, range) and given:
        low, high = sorted((given[0], given[-1]))
        return _range(low, high, log=False, step=None if given.step == 1 else abs(given.step))
    if isinstance(given, (Mapping, bytes)) or not isinstance(given, Iterable):
        hint = f"{_FORMS} `--set` gives one value."
        raise _Malformed(f"is of type `{type(given).__name__}`", hint)
    if isinstance(given, (set, frozenset)):
        given = sorted(given, key=repr)
    elif hasattr(given, "tolist"):
        given = given.tolist()
    return _choices(name, given, read)


def _from_text(name: str, text: str, read: Reader, kind: type) -> Dimension:
    """Return the dimension of text such as `1..8:2` or `adam,sgd`."""
    if match := _RANGE.fullmatch(with_hyphens(text)):
        return _range_from_text(match, kind)
    _check_is_no_range(text)
    pieces = _list_items(text)
    if kind is not str:
        values.check_commas(pieces)
    if kind is float and pieces[::2] == ["0"] * (len(pieces) // 2) and len(pieces) > 2:
        raise _Malformed(
            "seems to have decimal commas", "Write decimal numbers with a point, as in 0.1,0.2."
        )
    choices = _choices(name, [Text(piece) for piece in pieces if piece], read)
    if choices.size == 1 and isinstance(spaces.value_of(choices.at(0)), str):
        raise _Malformed("is neither a range nor a list", f"{_FORMS} `--set` gives one value.")
    return choices


def _check_is_no_range(text: str) -> None:
    """Refuse what looks like a range in another spelling, with ours."""
    if match := _MISSPELLED_RANGE.fullmatch(with_hyphens(text)):
        low, high = match[1] or match[3], match[2] or match[4]
        if text.startswith("range") and high.isdigit():
            high = str(int(high) - 1)
        scale = ":log" if "log" in text else ""
        hint = f"Write {low}..{high}{scale} for the range, or {low},{high} for the two values."
        raise _Malformed("is neither a range nor a list", hint)
    with_points = re.sub(r"(?<=\d),(?=\d)", ".", text)
    if _RANGE.fullmatch(with_points):
        has_thousands = re.search(r"[1-9]\d*,\d{3}\b", text)
        meant = text.replace(",", "") if has_thousands else with_points
        raise _Malformed("has a comma inside a number", f"Write {meant}.")


def _range_from_text(match: re.Match[str], kind: type) -> Dimension:
    """Return the range that `_RANGE` has matched. If one of its numbers is a float, all are."""
    written = {part: match[part] for part in ("low", "high", "step") if match[part]}
    numbers = {part: _number(text, prefers_whole=kind is int) for part, text in written.items()}
    if kind is float or any(isinstance(number, float) for number in numbers.values()):
        numbers = {part: float(number) for part, number in numbers.items()}
    return _range(numbers["low"], numbers["high"], log=bool(match["log"]), step=numbers.get("step"))


def _list_items(text: str) -> list[str]:
    """Return the items of a list, which may be in brackets and may end in a comma."""
    pieces = _split(text)
    if len(pieces) == 1 and (text[:1], text[-1:]) in (("[", "]"), ("(", ")")):
        pieces = _split(text[1:-1].strip())
    if len(pieces) > 1 and not pieces[-1]:
        del pieces[-1]
    for piece in pieces:
        looks_like_range = ".." in piece and "/" not in piece and values.unquoted(piece) is None
        is_missing = len(pieces) > 1 and not piece
        if looks_like_range or is_missing:
            raise _Malformed("is neither a range nor a list", _FORMS)
    return pieces


def _number(text: str, *, prefers_whole: bool) -> float:
    """Parse a bound or a step that is small enough for the width of any range to be finite."""
    number = values.number(text, prefers_whole=prefers_whole)
    if isinstance(number, int) and abs(number) > _LARGEST_WHOLE:
        raise _Malformed("has a bound that is too large", "Keep whole numbers below 2**53.")
    if number is None or not math.isfinite(2 * number):
        raise _Malformed(f"has `{text:.40}` where a number should be", _FORMS)
    return number


def _range(low: float, high: float, *, log: bool, step: float | None) -> Dimension:
    """Check the bounds and the step, and return their range. Equal bounds give one choice."""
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
    return [piece.strip() for piece in values.split(text)]


def _choices(name: str, given: Iterable[Any], read: Reader) -> Choices:
    """Return the distinct values as choices, if each can be shown and sent as a literal."""
    items = list(itertools.islice(given, MOST_CHOICES + 1))
    if not items:
        raise _Malformed("is empty", _FORMS)
    if len(items) > MOST_CHOICES:
        raise _Malformed(
            f"lists more than {MOST_CHOICES:,} values", "Give a range, such as 1..5000."
        )
    choices = list(map(read, items))
    if any(secret for value in choices for secret in find_secrets(name, value)):
        hint = (
            "A search's values appear in views and logs, so they cannot be secret. Search over "
            "names, and look them up in the code."
        )
        raise _Malformed("looks like credentials", hint)
    texts = list(dict.fromkeys(map(repr, choices)))
    for text in texts:
        try:
            spaces.value_of(text[:_LONGEST_CHOICE])
        except (ValueError, SyntaxError):
            hint = "Search over names or positions, and look the value up in the code."
            raise _Malformed("has a value that is too long, or not finite", hint) from None
    return Choices(texts)
