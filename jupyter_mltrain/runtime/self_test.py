"""Takes one step of training with a framework, for `mltrain doctor`, and writes how it went."""

from __future__ import annotations

import sys
from pathlib import Path

from ..errors import describe
from . import broken_packages, failures, frameworks
from .files import write_json
from .launch import FRAMEWORK_MODULES, FRAMEWORK_NAMES, PYTORCH, TENSORFLOW


def _step_with_tensorflow() -> str:
    import keras
    import numpy
    import tensorflow

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.train_on_batch(numpy.ones((2, 1)), numpy.ones((2, 1)))
    return f"TensorFlow {tensorflow.__version__} with Keras {keras.__version__}"


def _step_with_pytorch() -> str:
    import torch

    model = torch.nn.Linear(1, 1)
    model(torch.ones(2, 1)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    return f"PyTorch {torch.__version__}"


_STEPS = {TENSORFLOW: _step_with_tensorflow, PYTORCH: _step_with_pytorch}


def _try(framework: str) -> dict[str, object]:
    try:
        frameworks.preload(framework)
        return {"works": True, "message": f"{_STEPS[framework]()} took one step of training."}
    except Exception as error:
        if broken := broken_packages.find(error):
            message = broken.explain("This machine")
            modules = broken.modules
        else:
            message = f"{FRAMEWORK_NAMES[framework]} cannot train: {describe(error)}"
            modules = [FRAMEWORK_MODULES[framework]]
        return {"works": False, "message": message, "hint": failures.how_to_repair(modules)}


if __name__ == "__main__":
    write_json(Path(sys.argv[2]), _try(sys.argv[1]))
