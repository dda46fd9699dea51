"""Defines the language of the trial filter, for `mltrain trials --filter` and for every view.

A filter is terms with spaces between them, and a trial passes if all of them hold. A term is a
condition such as `lr<0.01`, or a word.

A view must filter with no server and no kernel. So `GRAMMAR` is generated into `model.ts`, each
row carries its trial's `Searchable`, and `components/search/filter.ts` applies the one to the
other as `parse` does. tests/unit/test_trial_filter.py runs the same cases through both.
"""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Grammar:
    """The language as data. Its patterns must mean the same in Python and in JavaScript."""

    spaced_operator: str  # the spaces around it are dropped, so that a condition is one term
    condition: str  # its groups are the column, the operator and the value
    number: str  # text of this form, in lower case, is compared as a number
    operators: dict[str, list[int]]  # the results of `_compare` with which each holds
    headings: dict[str, str]  # the column that each heading of the table stands for


_OPERATORS = {"<=": [-1, 0], ">=": [0, 1], "!=": [-1, 1], "==": [0], "<": [-1], ">": [1], "=": [0]}
_ANY_OPERATOR = "|".join(_OPERATORS)  # the long ones come first, so that they win

GRAMMAR = Grammar(
    spaced_operator=rf"\s*({_ANY_OPERATOR})\s*",
    condition=rf"^([^<>=!]+)({_ANY_OPERATOR})(.+)$",
    number=r"^[+-]?(inf|([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?)$",
    operators=_OPERATORS,
    headings={"Trial": "trial", "Status": "status", "Time": "seconds", "Reason": "reason"},
)


@dataclass(frozen=True)
class Searchable:
    """All that a filter sees of a trial."""

    fields: dict[str, str]  # by column; one that has no value is left out
    text: str  # where words are looked for, in lower case


@dataclass(frozen=True)
class Word:
    """A term that holds if it is the trial's number, or occurs in its text."""

    word: str

    def holds(self, trial: Searchable) -> bool:
        return self.word == trial.fields["trial"] or self.word.lower() in trial.text


@dataclass(frozen=True)
class Condition:
    """A term that compares a column with a value. It never holds where the column has none."""

    column: str
    operator: str
    value: str

    def holds(self, trial: Searchable) -> bool:
        column = self.column
        if column not in trial.fields:
            column = GRAMMAR.headings.get(column, column)
        if column not in trial.fields:
            return False
        return _compare(trial.fields[column], self.value) in GRAMMAR.operators[self.operator]


def parse(text: str) -> list[Word | Condition]:
    """Return the terms of a filter."""
    terms: list[Word | Condition] = []
    for term in re.sub(GRAMMAR.spaced_operator, r"\1", text).split():
        condition = re.match(GRAMMAR.condition, term)
        terms.append(Condition(*condition.groups()) if condition else Word(term))
    return terms


def _compare(left: str, right: str) -> int:
    """Return -1, 0 or 1 as `left` comes before `right`, equals it, or comes after it."""
    left_key = _order_key(left)
    right_key = _order_key(right)
    if left_key == right_key:
        return 0
    return -1 if left_key < right_key else 1


def _order_key(text: str) -> tuple[int, float, str]:
    """Return a key that puts numbers before all other text, and ignores case."""
    lowered = text.lower()
    if re.fullmatch(GRAMMAR.number, lowered):
        return 0, float(lowered), ""
    return 1, 0, lowered
