"""Defines the language in which trials and runs are filtered, on the command line and in views.

A filter is terms with spaces or commas between them, and a row passes if all of them hold. A term
is a condition such as `lr<0.01`, a range such as `0.001<lr<0.01`, or a word.

A view must filter with no server and no kernel. So `GRAMMAR` is generated into `model.ts`, each
row carries its trial's `Searchable`, and `components/search/filter.ts` applies the one to the
other as `Filter` does. tests/unit/test_trial_filter.py runs the same cases through both.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..errors import Error, did_you_mean
from . import wording


@dataclass(frozen=True)
class Grammar:
    """The language as data. Its patterns must mean the same in Python and in JavaScript."""

    rewrites: list[list[str]]  # a pattern and its replacement, for text as people paste it
    term: str
    condition: str  # its groups are the left side, the operator and the right side
    quoted: str
    number: str  # this and the next four are matched in lower case
    padded: str  # digits with zeros that no number is written with, such as 3.10 or 007
    amount: str  # one part of a time or a size. Its groups are the number, decimals and unit
    date: str
    four_digits: str
    decimal_comma: str
    units: dict[str, float]  # in seconds or in bytes
    operators: dict[str, list[int]]  # the results of a comparison with which each holds
    headings: dict[str, str]  # the column that each heading of a table stands for
    ignored_words: list[str]
    unsupported_words: list[str]
    item_separator: str  # in a field that is a list, such as the tags
    problems: dict[str, str]  # the messages, in which {} stands for what was typed


_OPERATORS = {"<=": [-1, 0], ">=": [0, 1], "!=": [-1, 1], "==": [0], "<": [-1], ">": [1], "=": [0]}
_ANY_OPERATOR = "|".join(_OPERATORS)  # the long ones come first, so that they win
_QUOTED = r"""'[^']*'|"[^"]*\""""
_OPENING, _CLOSING, _NO_BRACKET = r"[(\[{]", r"[)\]}]", r"[^()\[\]{}]"
_BRACKETED = f"{_OPENING}(?:{_NO_BRACKET}|{_OPENING}{_NO_BRACKET}*{_CLOSING})*{_CLOSING}"
_UNITS: dict[str, float] = {"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "b": 1}
_UNITS |= {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

GRAMMAR = Grammar(
    rewrites=[
        ["[\u2018\u2019]", "'"],
        ["[\u201c\u201d\u201e]", '"'],
        ["[\u2013\u2212]", "-"],
        ["\u2264|=<", "<="],
        ["\u2265|=>", ">="],
        ["\u2260|<>", "!="],
        [f"[★{''.join(wording.ICONS.values())}]|&&", " "],
        [r"(?<=[0-9]) (?=[kKMGT]?B\b)", ""],  # 200 MB
        [r"(?<=[0-9][hm]) (?=[0-9]{2}[ms]\b)", ""],  # 2m 05s
        [r"(?<=-[0-9]{2}-[0-9]{2}) (?=[0-9]{2}:)", "T"],  # 2026-03-01 14:30
    ],
    term=rf"(?:{_QUOTED}|{_BRACKETED}|\s*(?:{_ANY_OPERATOR})\s*|(?<=[0-9]),(?=[0-9])|[^\s,;])+",
    condition=rf"""^({_QUOTED}|[^<>=!'"]+?)\s*({_ANY_OPERATOR})\s*(\S.*)$""",
    quoted=f"^(?:{_QUOTED})$",
    number=r"^[+-]?(inf|([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?)$",
    padded=r"^(0[0-9]+|[0-9]+\.[0-9]+0)$",
    amount=rf"([0-9]+(?:\.([0-9]+))?)({'|'.join(_UNITS)})",
    date=r"^[0-9]{4}-[0-9]{2}(-[0-9]{2}(t[0-9]{2}(:[0-9]{2}){0,2})?)?$",
    four_digits=r"^[^e]*[1-9](\.?[0-9]){3}",
    decimal_comma=r"^[+-]?[0-9.]+,[0-9]",
    units=_UNITS,
    operators=_OPERATORS,
    headings={"time": "seconds", "tag": "tags"},
    ignored_words=["and", "&"],
    unsupported_words=["or", "not", "|", "||"],
    item_separator="\x1f",
    problems={
        "column": "There is no column `{}`.",
        "incomplete": "`{}` is not a whole condition, such as `lr<0.01`.",
        "comma": "`{}` has a comma. Write a number with a point, such as 0.3 or 1000.",
        "unsupported": "A filter has no `{}`. All its terms must hold, and `!=` excludes a value.",
        "number": "`{}` is not a number, and the column's values are.",
        "date": "`{}` is not a date, such as 2026-03-01, and the column's values are.",
        "text": "The column holds text, which cannot be compared with `{}`.",
        "no-match": "Nothing matches `{}`.",
    },
)

_NUMBER = re.compile(GRAMMAR.number)
_PADDED = re.compile(GRAMMAR.padded)
_DATE = re.compile(GRAMMAR.date)
_ORDERING = ("<", "<=", ">", ">=")
_HINT = "A filter is words and conditions, such as `failed lr<0.01` or `0.001<lr<0.01`."


@dataclass(frozen=True)
class Searchable:
    """All that a filter sees of a trial or a run."""

    fields: Mapping[str, str]  # by column; one that has no value is left out
    text: str  # where words are looked for, in lower case


class Value:
    """What has been typed for a column to be compared with."""

    def __init__(self, typed: str) -> None:
        self.typed = typed
        self.text = _comparable(_unquoted(typed))
        self.number = _number(self.text)
        self._margin: float | None = None  # half the last digit of a time or a size
        if self.text and not re.sub(GRAMMAR.amount, "", self.text):
            self.number = 0
            for amount, decimals, unit in re.findall(GRAMMAR.amount, self.text):
                self.number += float(amount) * GRAMMAR.units[unit]
                self._margin = GRAMMAR.units[unit] / 10 ** len(decimals) / 2
        self.kind = "number" if self.number is not None else _kind(self.text)
        self.has_four_digits = bool(re.match(GRAMMAR.four_digits, self.text))
        self.is_padded = bool(_PADDED.fullmatch(self.text))
        self.is_text = self.is_padded and _unquoted(typed) != typed  # although it has only digits

    def is_exactly(self, field: str) -> bool:
        """Tell whether the field has this value. The text "3.10" is not the number 3.1."""
        if self.is_text or _PADDED.fullmatch(field):
            return field == self.text
        return self.compare(field) == 0

    def equals(self, field: str) -> bool:
        """Tell whether the field has this value, or is shown as it."""
        return self.is_exactly(field) or self.is_shown_for(field)

    def compare(self, field: str) -> int | None:
        """Return -1, 0 or 1 as the field is below, at or above it, or None if it is unlike it."""
        text = _comparable(field)
        if text == self.text or _is_short_for(self.text, text):
            return 0
        if self.number is not None:
            return _sign(float(text), self.number) if _NUMBER.fullmatch(text) else None
        if _kind(text) != self.kind:
            return None
        if self.kind == "date":  # a day stands for all its hours
            text = text[: len(self.text)]
        return _sign(text, self.text)

    def is_shown_for(self, field: str) -> bool:
        """Tell whether a table rounds the field to this value."""
        if self.is_text or _PADDED.fullmatch(field):
            return False
        number = _number(field.lower())
        if self.number is None or not number or math.isinf(number):
            return False
        distance = abs(number - self.number)
        if self._margin is not None:
            return distance <= self._margin
        if "e" not in self.text:
            if number.is_integer():  # it is shown in full
                return False
            if abs(number) >= 1000:  # all its whole digits are shown
                return float(self.number).is_integer() and distance <= 0.5
        if float(f"{self.number:.4g}") != self.number:
            return False
        last_digit = 10.0 ** (math.floor(math.log10(abs(number))) - 3)
        return distance <= 0.500001 * last_digit


@dataclass(frozen=True)
class Word:
    """A term that holds if it is a trial's number, a value as it is shown, or in the row's text."""

    typed: str
    word: str  # without quotes, in lower case
    is_quoted: bool
    value: Value

    def holds(self, row: Searchable) -> bool:
        word = self.word
        if self.is_quoted and " " not in word:  # quotes ask for a whole value
            return any(map(self.value.is_exactly, row.fields.values()))
        if word in row.text or word == row.fields.get("trial"):
            return True
        is_measure = self.value.number is not None and not re.fullmatch("[0-9]{1,3}", word)
        if not is_measure and "…" not in word:
            return False
        return any(map(self.value.equals, row.fields.values()))


@dataclass(frozen=True)
class Condition:
    """A term that compares a column with a value. It never holds where the column has none."""

    typed: str
    column: str
    results: list[int]  # of the comparisons with which it holds
    value: Value

    def holds(self, row: Searchable) -> bool:
        field = row.fields.get(self.column)
        if field is None:
            return False
        items = field.split(GRAMMAR.item_separator)
        if self.results == _OPERATORS["!="]:
            return not any(map(self.value.equals, items))
        if self.results == _OPERATORS["="]:
            return any(map(self.value.equals, items))
        return any(map(self._is_within_bound, items))

    def _is_within_bound(self, item: str) -> bool:
        if self.value.compare(item) in self.results:
            return True
        # A bound with fewer digits, as in `acc>=0.9`, was not copied from a table, and is exact.
        return 0 in self.results and self.value.has_four_digits and self.value.is_shown_for(item)


class Filter:
    """A filter that has been checked against the rows of one table."""

    def __init__(self, text: str, columns: Collection[str], rows: Sequence[Searchable]) -> None:
        """Parse the text. Raise if it cannot mean what its author wants of these rows."""
        self._columns = columns
        self._rows = rows
        for pattern, replacement in GRAMMAR.rewrites:
            text = re.sub(pattern, replacement, text)
        typed_terms = [term.strip() for term in re.findall(GRAMMAR.term, text)]
        self.terms = [term for typed in typed_terms for term in self._parse(typed)]

    def passes(self, row: Searchable) -> bool:
        return all(term.holds(row) for term in self.terms)

    def why_none(self) -> str:
        """Name the first term that no row passes, which may have a typo, or return ""."""
        for term in self.terms:
            if not any(map(term.holds, self._rows)):
                return GRAMMAR.problems["no-match"].format(term.typed)
        return ""

    def _parse(self, typed: str) -> list[Word | Condition]:
        """Return the terms that one stands for: two for a range, and none for `and`."""
        if typed.lower() in GRAMMAR.ignored_words:
            return []
        if typed.lower() in GRAMMAR.unsupported_words:
            raise _problem("unsupported", typed)
        parts = re.match(GRAMMAR.condition, typed)
        if not parts:
            if re.search("[<>=]", typed) and not re.match(GRAMMAR.quoted, typed):
                raise _problem("incomplete", typed)
            word = _unquoted(typed)
            return [Word(typed, word.lower(), word != typed, _value(typed))]
        left, operator, right = parts.groups()
        if not right.strip("<>="):
            raise _problem("incomplete", typed)
        rest = re.match(GRAMMAR.condition, right)
        if rest and operator in _ORDERING and rest[2] in _ORDERING:
            lower = self._condition(typed, left, operator, rest[1])
            return [lower, self._condition(typed, rest[1], rest[2], rest[3])]
        return [self._condition(typed, left, operator, right)]

    def _condition(self, typed: str, left: str, operator: str, right: str) -> Condition:
        results = GRAMMAR.operators[operator]
        if _value(left).kind != "text" and left not in self._columns:  # as in `0.001<lr`
            left, right = right, left
            results = sorted(-result for result in results)
        column = column_named(left, self._columns)
        value = _value(right)
        condition = Condition(typed, column, results, value)
        if operator in _ORDERING:
            self._check_kind(condition)
        elif value.is_padded:  # `3.10` is text if the column has that text
            value.is_text |= any(row.fields.get(column) == value.text for row in self._rows)
        return condition

    def _check_kind(self, condition: Condition) -> None:
        """Raise if the column has values, and none can be put in order with the condition's."""
        kinds = set()
        for row in self._rows:
            if field := row.fields.get(condition.column, "").lower():
                kinds.add("number" if field == "nan" else _kind(field))
                if condition.value.kind in kinds:
                    return
        if kinds:
            raise _problem(min(kinds), condition.value.typed)


def column_named(typed: str, columns: Collection[str]) -> str:
    """Return the column that a name or a heading stands for, in any case. Raise if none does."""
    name = _unquoted(typed)
    if name in columns:
        return name
    for wanted in (name.lower(), GRAMMAR.headings.get(name.lower())):
        for column in columns:
            if column.lower() == wanted or _is_short_for(name, column):
                return column
    hint = f"{did_you_mean(name, columns)}The columns are: {wording.listed(list(columns), 40)}."
    raise Error("bad-option", GRAMMAR.problems["column"].format(name), hint)


def joined(items: Iterable[str]) -> str:
    """Return a list as a field. A condition holds for it if it holds for any of its items."""
    return GRAMMAR.item_separator.join(items)


def _value(typed: str) -> Value:
    if re.match(GRAMMAR.decimal_comma, typed):
        raise _problem("comma", typed)
    return Value(typed)


def _problem(name: str, typed: str) -> Error:
    return Error("bad-option", GRAMMAR.problems[name].format(typed), _HINT)


def _unquoted(text: str) -> str:
    return text[1:-1] if re.match(GRAMMAR.quoted, text) else text


def _comparable(text: str) -> str:
    """Return text without what does not count: its case, and the spaces in `(64, 32)`."""
    return text.lower().replace(", ", ",")


def _is_short_for(short: str, whole: str) -> bool:
    """Tell whether a text with gaps, as a table shows a long value, fits a whole one."""
    if "…" not in short:
        return False
    return bool(re.fullmatch(".*".join(map(re.escape, short.split("…"))), whole, re.DOTALL))


def _number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else None


def _kind(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return "number"
    return "date" if _DATE.fullmatch(text) else "text"


def _sign(left: float | str, right: float | str) -> int:
    if left == right:
        return 0
    return -1 if left < right else 1  # type: ignore[operator]
