"""Guesses from its texts which files code has used, where the kernel does not report them."""

from __future__ import annotations

import ast
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any

from ..values import bytecode
from .accesses import Accesses, normal

_LONGEST_TEXT = 1000
_MOST_IN_A_FOLDER = 2000
_FILE_NAME = re.compile(r"[\w./-]*\w\.[a-z]\w{0,7}")


def add(accesses: Accesses, texts: set[str]) -> None:
    """Note the files that these texts name as read, with the files in the folders they name."""
    here = Path.cwd()
    for word in {word for text in texts for word in (text, *text.split()) if word}:
        path = normal(os.path.join(here, word))
        if os.path.isfile(path) or _FILE_NAME.fullmatch(word):
            accesses.open(path, os.O_RDONLY)
        elif os.path.isdir(path) and Path(path).is_relative_to(here) and path != str(here):
            for inside in itertools.islice(_tree(path), _MOST_IN_A_FOLDER):
                accesses.open(inside, os.O_RDONLY)


def _tree(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        yield parent
        yield from (os.path.join(parent, name) for name in names)


def texts_in(source: str, values: list[Any]) -> set[str]:
    """Return the short texts among the values, in the source and in the notebook's functions."""
    nodes = ast.walk(ast.parse(source))
    found = [node.value for node in nodes if isinstance(node, ast.Constant)]
    for value in values:
        if type(value) is FunctionType and value.__code__.co_filename.startswith("<cell "):
            for scope in bytecode.walk(value.__code__):
                found.extend(scope.co_consts)
            found.extend(value.__defaults__ or ())
            found.extend((value.__kwdefaults__ or {}).values())
    texts = (str(each) for each in [*found, *values] if _is_text(each))
    return {text for text in texts if len(text) < _LONGEST_TEXT}


def _is_text(value: Any) -> bool:
    return issubclass(type(value), (str, PurePath))  # `isinstance` could run a proxy's code
