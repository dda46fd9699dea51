"""Python owns what the browser is sent, and the filter's grammar. This makes their TypeScript."""

import dataclasses
import enum
import json
import os
import types
import typing

from support.files import ROOT

from jupyter_mltrain.views import model, trial_filter

HEADING = """\
// Generated from model.py and trial_filter.py in jupyter_mltrain/views,
// by tests/unit/test_front_end_types.py.
"""
SIMPLE_TYPES = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
    typing.Any: "unknown",
}


def typescript_type(kind, declarations):
    """Return how TypeScript spells a type, and add the declarations that it needs."""
    origin = typing.get_origin(kind)
    parts = [typescript_type(part, declarations) for part in typing.get_args(kind)]
    if origin is types.UnionType:
        return " | ".join(parts)
    if origin is list:
        return f"({parts[0]})[]" if "|" in parts[0] else f"{parts[0]}[]"
    if origin is dict:
        return f"Record<{', '.join(parts)}>"
    if kind in SIMPLE_TYPES:
        return SIMPLE_TYPES[kind]
    if issubclass(kind, enum.Enum):
        members = "".join(f'\n  | "{member.value}"' for member in kind)
        declarations[kind] = f"export type {kind.__name__} ={members};\n"
    else:
        fields = "".join(
            f"  {name}: {typescript_type(hint, declarations)};\n"
            for name, hint in typing.get_type_hints(kind).items()
        )
        declarations[kind] = f"export interface {kind.__name__} {{\n{fields}}}\n"
    return kind.__name__


def typescript_constant(name, value, declarations):
    """Return the declaration of a constant that has the fields of a dataclass."""
    kind = typescript_type(type(value), declarations)
    fields = "".join(f"  {key}: {json.dumps(item)},\n" for key, item in vars(value).items())
    return f"// prettier-ignore\nexport const {name}: {kind} = {{\n{fields}}};\n"


def test_the_typescript_types_are_current():
    declarations = {}
    for value in vars(model).values():
        if dataclasses.is_dataclass(value):
            typescript_type(value, declarations)
    grammar = typescript_constant("TRIAL_FILTER", trial_filter.GRAMMAR, declarations)
    expected = "\n".join([HEADING, *declarations.values(), grammar])
    path = ROOT / "labextension/src/model.ts"
    if os.environ.get("UPDATE_GENERATED"):
        path.write_text(expected)
    assert path.read_text() == expected, "Run this test with UPDATE_GENERATED=1."


def test_a_failure_has_only_its_documented_fields():
    fields = [field.name for field in dataclasses.fields(model.Failure)]
    assert fields == ["code", "message", "hint", "replica", "traceback"]
