"""Takes one step of training with a framework, for `mltrain doctor`, and writes how it went."""

from __future__ import annotations

import sys
from pathlib import Path

from ..errors import describe
from . import broken_packages, failures, frameworks
from .files import write_json


def _try_training(framework: frameworks.Framework) -> dict[str, object]:
    """Return whether the framework works, with a message and, if it does not, a hint."""
    try:
        frameworks.preload(framework)
        versions = []
        for each in frameworks.installed_stack(framework):
            each.train_one_step()
            versions.append(f"{each.title} {sys.modules[each.module].__version__}")
        return {"works": True, "message": f"{' with '.join(versions)} took one step of training."}
    except Exception as error:
        broken = broken_packages.find(error)
        if broken:
            message = broken.explain("This machine")
            modules = broken.modules
        else:
            message = f"{framework.title} cannot train: {describe(error)}"
            modules = [framework.module]
        return {"works": False, "message": message, "hint": failures.how_to_repair(modules)}


if __name__ == "__main__":
    framework_name, report_file = sys.argv[1:]
    write_json(Path(report_file), _try_training(frameworks.named(framework_name)))
