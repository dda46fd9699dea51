"""Python owns the types that the browser is sent. This makes the TypeScript from them."""

import dataclasses
import enum
import os
import types
import typing

from support.files import ROOT

from jupyter_mltrain.views import model

PLAIN = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}


def spell(kind, declarations):
    origin = typing.get_origin(kind)
    parts = [spell(part, declarations) for part in typing.get_args(kind)]
    if origin is types.UnionType:
        return " | ".join(parts)
    if origin is list:
        return f"({parts[0]})[]" if "|" in parts[0] else f"{parts[0]}[]"
    if origin is dict:
        return f"Record<{', '.join(parts)}>"
    if kind is typing.Any or kind in PLAIN:
        return PLAIN.get(kind, "unknown")
    if issubclass(kind, enum.Enum):
        members = "".join(f'\n  | "{member.value}"' for member in kind)
        declarations[kind] = f"export type {kind.__name__} ={members};\n"
    else:
        hints = typing.get_type_hints(kind).items()
        fields = "".join(f"  {name}: {spell(hint, declarations)};\n" for name, hint in hints)
        declarations[kind] = f"export interface {kind.__name__} {{\n{fields}}}\n"
    return kind.__name__


def test_the_typescript_types_are_current():
    declarations = {}
    for value in vars(model).values():
        if dataclasses.is_dataclass(value):
            spell(value, declarations)
    heading = "// Generated from jupyter_mltrain/views/model.py by tests/test_wire_types.py.\n"
    expected = "\n".join([heading, *declarations.values()])
    path = ROOT / "labextension/src/model.ts"
    if os.environ.get("UPDATE_GENERATED"):
        path.write_text(expected)
    assert path.read_text() == expected, "Run this test with UPDATE_GENERATED=1."
