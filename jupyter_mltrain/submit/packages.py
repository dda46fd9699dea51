"""Decides what the pods of a job install before its code starts."""

from __future__ import annotations

from ..backends.base import Image
from ..capture import installed, local_modules
from ..capture.bundling import Capture
from ..config.options import Options
from ..runtime.agent.constraints import name_of
from ..runtime.values import mlflow_state

_AUTO = "auto"


def add_to_program(captured: Capture, options: Options, image: Image) -> None:
    """Note in the program what `--pip` asks for, and what an image of our choice may lack."""
    named = [requirement for requirement in options.pip if requirement != _AUTO]
    lacking = []
    if image is not Image.NAMED:
        lacking += captured.distribution.lacking_in_image
    if image is Image.DEFAULT and any(role.gpus for role in captured.roles):
        lacking += captured.framework.gpu_packages()

    by_name = {name_of(requirement): requirement for requirement in lacking}
    for requirement in named:
        by_name.pop(name_of(requirement), None)
    program = captured.program
    program.pip = [*named, *by_name.values()]

    if image is not Image.NAMED or _AUTO in options.pip:
        decided = set(map(name_of, program.pip))
        program.pip_if_missing = {
            module: requirement
            for module, requirement in installed.requirements_of(_imported(captured)).items()
            if name_of(requirement) not in decided
        }


def _imported(captured: Capture) -> set[str]:
    """Return the modules that the job imports, less the user's own, which are sent with it."""
    modules = set(captured.packages)
    if mlflow_state.autologging():
        modules.add("mlflow")
    for own in captured.local_modules.values():
        modules.update(local_modules.imports_in(own.tree, None))
    return {name for name in modules if name.partition(".")[0] not in captured.local_modules}
