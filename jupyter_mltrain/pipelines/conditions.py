"""Writes the code of the small job that works out a step's `--when` and `--for-each`."""

from __future__ import annotations

import ast
from typing import Any

from ..capture import sources
from ..config.parsers import Text
from ..runtime.execution.condition import HOLDS, ITEMS, SET_ORDER
from . import loops

_GIVEN_ITEMS = "_mltrain_given"  # the variable for items that were given as a Python value
_GIVEN_ORDER = "_mltrain_given_order"


def code_of(
    step_code: sources.Code, options: dict[str, Any], defined: set[str]
) -> sources.Code | None:
    """Return the code of a step's condition, if it has one. `defined` has the names it can read."""
    if "when" not in options and "for_each" not in options:
        return None
    item, items = options.get("for_each", ("", Text("()")))
    if isinstance(items, Text) and _are_bare_words(items, defined):
        items = [word.strip() for word in items.split(",")]
    local_values = dict(step_code.local_values)
    if isinstance(items, Text):
        items_expression: str = items
    else:
        items_expression = _GIVEN_ITEMS
        local_values[_GIVEN_ITEMS] = items
    # Each expression is followed by a new line, as it may end in a comment.
    source = (
        f"{HOLDS} = bool(({options.get('when', True)}\n))\n"
        f"{ITEMS} = ({items_expression}\n) if {HOLDS} else ()"
    )
    if isinstance(items, Text) and (built := loops.set_built_by(items)):
        local_values[_GIVEN_ORDER] = loops.order_in_notebook(built, step_code.values())
        source += f"\n{SET_ORDER} = {_GIVEN_ORDER}"
    label = "Its `--when` or `--for-each`"
    code = sources.from_cell(source, step_code.namespace, local_values=local_values, label=label)
    code.seen = step_code.seen
    code.program.condition_item = str(item)
    code.program.interactive = step_code.program.interactive  # so that they share a warm server
    return code


def _are_bare_words(written: str, defined: set[str]) -> bool:
    """Tell whether the items are words and not variables, as in `optimizer=adam,sgd`."""
    tree = ast.parse(written, mode="eval").body
    if not isinstance(tree, ast.Tuple) or written.startswith("(") or not tree.elts:
        return False
    return all(isinstance(part, ast.Name) and part.id not in defined for part in tree.elts)
