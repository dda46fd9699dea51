"""Says which of PyTorch's functions keep the rows of a batch apart, and where the rows then are."""

from __future__ import annotations

from typing import Any

import torch

from .. import rows
from ..operations import Operation, Scope
from . import axes, batch_norm, elements, layers, products, shapes  # noqa: F401  They fill the table.
from .table import COSTLY, RULES, functions_named

# A split tensor answers these as the whole one would.
_PROPERTIES = frozenset(
    functions_named("""
        shape size dim ndim ndimension numel nelement __len__ dtype element_size device get_device
        layout is_cpu is_cuda is_meta is_mps is_xpu is_sparse is_nested is_quantized is_mkldnn
        is_floating_point is_complex result_type
    """)
)


def apply(scope: Scope, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function: on this worker's rows if it has a rule that allows it, and else whole."""
    if not (scope.registry or function in COSTLY):
        return function(*args, **kwargs)
    if function in _PROPERTIES and any(map(rows.is_split, args)):
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs)
    if rule := RULES.get(function):
        operation = Operation(scope, function, args, kwargs)
        has_rows = any(rows.is_split(tensor) for _, tensor in operation.operands)
        if (has_rows or function in COSTLY) and operation.is_ordinary:
            with torch._C.DisableTorchFunctionSubclass():
                result = rule(operation)
            if result is not NotImplemented:
                return result
    rows.make_all_whole([args, kwargs])
    return function(*args, **kwargs)
