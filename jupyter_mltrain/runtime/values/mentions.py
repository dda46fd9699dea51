"""Finds the variables that only a string names, for `eval`, `DataFrame.query` or SQL."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Set
from types import CodeType

from . import bytecode

IDENTIFIER = re.compile(r"[^\W\d]\w*")

# Code that names one of these globals may take any word of a string for a variable.
_LOOKUPS_BY_TEXT = {"eval", "exec", "globals", "locals", "vars", "dir", "numexpr"}
_READS_QUERIES = {".query", ".eval"}
_READS_FORMULAS = {"smf", "ols", ".ols", ".glm", ".from_formula", "dmatrix", "dmatrices", "patsy"}
_QUERY_VARIABLE = re.compile(r"@([^\W\d]\w*)")
_SQL = re.compile(r"\bselect\b|^\s*(from|describe|summarize|pivot|unpivot|copy)\s", re.IGNORECASE)
# A table follows one of these words, or a comma after `from`.
_SQL_TABLES = re.compile(
    r'\b(?:from|join|describe|summarize|pivot|unpivot|copy)\s+(?=((?:"?\w+"?(?:\s+(?:as\s+)?\w+)?\s*,\s*)*"?\w+))',
    re.IGNORECASE,
)
_LONGEST_TEXT = 20_000  # anything longer is data


def looks_up_by_text(words: Set[str]) -> bool:
    """Tell whether code with these words looks names up. Attributes start with a dot."""
    may_be_pandas_eval = ".eval" in words and not {"pd", "pandas"}.isdisjoint(words)
    return may_be_pandas_eval or not _LOOKUPS_BY_TEXT.isdisjoint(words)


def in_texts(texts: Iterable[str], words: Set[str]) -> Iterator[str]:
    """Yield the names that the texts may stand for, in code that has these words."""
    for text in texts:
        if len(text) > _LONGEST_TEXT:
            continue
        is_formula = "~" in text and not _READS_FORMULAS.isdisjoint(words)
        if is_formula or looks_up_by_text(words):
            yield from IDENTIFIER.findall(text)
            continue
        if not _READS_QUERIES.isdisjoint(words):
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
    return (name for name in in_texts(texts, _words_of(code)) if name not in own)


def _words_of(code: CodeType) -> set[str]:
    """Return the globals that the code reads, and its attributes after a dot."""
    attributes = {f".{name}" for scope in bytecode.walk(code) for name in scope.co_names}
    return {*bytecode.global_reads(code), *attributes}
