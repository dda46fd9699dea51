"""Finds the variables that only a string names, for `eval`, `DataFrame.query` or SQL."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Set
from types import CodeType

from . import bytecode

IDENTIFIER = re.compile(r"[^\W\d]\w*")

# Code with one of these words may take any word of a string for a variable.
_LOOKUPS_BY_TEXT = {"eval", "exec", "globals", "locals", "vars", "dir", "numexpr"}
_QUERY_VARIABLE = re.compile(r"@([^\W\d]\w*)")
_FORMULA = re.compile(r"[\w() .]*~[^~\n]+")  # as in statsmodels: `y ~ scale(x)`
_SQL = re.compile(r"\bselect\b|^\s*(from|describe|summarize|pivot|unpivot|copy)\s", re.IGNORECASE)
# A table follows one of these words, or a comma after `from`.
_SQL_TABLES = re.compile(
    r'\b(?:from|join|describe|summarize|pivot|unpivot|copy)\s+(?=((?:"?\w+"?(?:\s+(?:as\s+)?\w+)?\s*,\s*)*"?\w+))',
    re.IGNORECASE,
)
_LONGEST_TEXT = 20_000  # anything longer is data


def looks_up_by_text(words: Set[str]) -> bool:
    return not _LOOKUPS_BY_TEXT.isdisjoint(words)


def in_texts(texts: Iterable[str], words: Set[str]) -> Iterator[str]:
    """Yield the names that the texts may stand for, in code that has these words."""
    for text in texts:
        if len(text) > _LONGEST_TEXT:
            continue
        if looks_up_by_text(words) or _FORMULA.fullmatch(text):
            yield from IDENTIFIER.findall(text)
            continue
        if "query" in words:
            yield from _QUERY_VARIABLE.findall(text)
        if _SQL.search(text):
            for tables in _SQL_TABLES.findall(text):
                yield from (table.split()[0].strip('"') for table in tables.split(","))


def in_code(code: CodeType) -> Iterator[str]:
    """Yield the names that the strings of a function may stand for."""
    scopes = list(bytecode.walk(code))
    own = {name for scope in scopes for name in (*scope.co_varnames, *scope.co_freevars)}
    constants = (constant for scope in scopes for constant in scope.co_consts)
    texts = [constant for constant in constants if type(constant) is str]
    return (name for name in in_texts(texts, words_of(code)) if name not in own)


def words_of(code: CodeType) -> set[str]:
    """Return the globals and the attributes that the code names."""
    return {name for scope in bytecode.walk(code) for name in scope.co_names}
