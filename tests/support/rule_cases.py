"""Calls every function that has a rule in many ways, on rows and whole, and lists what differs."""

import warnings

import torch
from torch import nn

from jupyter_mltrain.runtime.frameworks.pytorch.splitting import calls
from jupyter_mltrain.runtime.frameworks.pytorch.splitting.rules.table import RULES

SIZE = 5  # of every axis, so that a rule which takes the wrong one still runs
ALL = slice(None)
# What follows the first argument. A text that names a tensor stands for it.
ARGUMENTS = [
    *([], [0], [1], [-1], [2], [0.5], [True], [torch.float64], [None]),
    *([0, 1], [2, 0], [1, -1], [2, 1], [0.1, 0.6], [1, True], [0.5, True], [0.5, False]),
    *([(0, 1)], [(1, 2)], [(1, 2), True], [(SIZE,)], [(1, 1)], [(1, 1, 0, 0, 1, 1)], [(2, 0, 1)]),
    *([-1, SIZE], [SIZE, -1], [2, SIZE, SIZE, SIZE], [1, 2, 1], [1, 1, 2], [1, (1, SIZE)]),
    *([(ALL, 1)], [(None, ..., 1)], [(1, None, ALL, None)], [(..., slice(1, 3), ALL)]),
    *(["split"], ["other_axis"], ["whole"], ["matrix"], ["vector"], ["column"], ["larger"]),
    *(["mask", 2.0], ["whole", "split"], ["split", "split"], ["matrix", "vector"], ["split", 0.3]),
]
# The many functions of single elements share one rule, which `add` tries in every way.
FEW_ARGUMENTS = [[], ["column"], ["mask", 2.0], ["whole", "split"]]
WITH_OTHERS = [
    lambda x, t: torch.where(t["mask"], x, t["split"]),
    lambda x, t: torch.einsum("abc,cd->dab", x, t["matrix"]),
    lambda x, t: torch.einsum("...c,...c->...", x, t["larger"]),
    lambda x, t: torch.einsum("abc,dbc->ad", x, x),
    lambda x, t: torch.einsum("aac,c->ac", x, t["vector"]),
    lambda x, t: t["matrix"] @ x,
    lambda x, t: t["whole"].clone().add_(x),
    lambda x, t: t["vector"].expand_as(x) * t["whole"].type_as(x).view_as(x),
    lambda x, t: x.var(dim=(0, 1), keepdim=True, correction=0) + x.mean(dim=0) + x.sum(axis=1),
    lambda x, t: x.norm(dim=1) + x.flip(dims=[2]).roll(1, dims=1).amax(dim=2),
    lambda x, t: x.flip(1, 0) + x.flip(2, 1),
    *(
        lambda x, t, join=join, dim=dim: join([x, t["whole"], t["other_axis"]], dim)
        for join in (torch.cat, torch.stack)
        for dim in (0, 1, 2, -1, -3)
    ),
]


class Subject(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(SIZE, SIZE)

    def forward(self, x, axis, function):
        first, second, third = (self.layer(x * factor).sigmoid() + 0 for factor in (1, 2, 3))
        weight = self.layer.weight
        tensors = {
            "split": second.movedim(0, axis),
            "other_axis": third.movedim(0, (axis + 1) % 3),
            "whole": x.cos() * weight,
            "matrix": weight,
            "vector": self.layer.bias,
            "column": x[:, :1, :1],
            "larger": torch.stack([x, -x]),
            "mask": x > 0,
        }
        return function(first.movedim(0, axis), tensors), first


def outcome(model, *arguments):
    """The results, the input as it is afterwards, and a gradient."""
    torch.manual_seed(1)
    result, changed = model(*arguments)
    results = [*(result if isinstance(result, (tuple, list)) else [result]), changed]
    tensors = [each for each in results if torch.is_tensor(each) and each.requires_grad]
    loss = sum((each * torch.rand(each.shape)).sum() for each in tensors)
    return results, torch.autograd.grad(loss, model.layer.weight) if tensors else None


def calling(function, arguments):
    return lambda x, t: function(x, *(t[a] if isinstance(a, str) else a for a in arguments))


def trials():
    """Each call's name, its function, and the axes to have the rows on."""
    for number, function in enumerate(WITH_OTHERS):
        yield f"call {number}", function, range(3)
    for function, rule in RULES.items():
        if function.__name__ == "__get__":
            yield str(function.__self__), calling(function, []), range(3)
        elif rule.__name__ == "elementwise" and function.__name__.strip("_") != "add":
            for arguments in FEW_ARGUMENTS:
                yield f"{function} {arguments}", calling(function, arguments), [1]
        elif "empty" not in function.__name__:
            for arguments in ARGUMENTS:
                yield f"{function} {arguments}", calling(function, arguments), range(3)


def differences():
    """How many calls were compared, and those that came out differently."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, x = Subject(), torch.randn(SIZE, SIZE, SIZE)
    count, found = 0, []
    for name, function, axes in trials():
        for axis in axes:
            try:
                expected = calls.run_whole(outcome, model, x, axis, function)
            except Exception:
                break
            count += 1
            try:
                assert_same(outcome(model, x, axis, function), expected)
            except Exception as error:
                found.append(f"{name}, rows on axis {axis}: {str(error)[:200]}")
    return count, found


def assert_same(actual, expected):
    if isinstance(expected, (tuple, list)):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif torch.is_tensor(expected):
        tolerance = 1e-3 if expected.dtype.itemsize > 2 else 2e-2
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        assert actual == expected
