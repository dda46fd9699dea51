"""Kinds of environment variable, by their names."""

from __future__ import annotations

import re

from . import frameworks

_FRAMEWORK_PREFIXES = "|".join(
    prefix for each in frameworks.LIBRARIES for prefix in each.variables.read_at_import
)
# These act when a library loads.
READ_AT_IMPORT = re.compile(
    rf"{_FRAMEWORK_PREFIXES}"
    r"|(CUDA|XLA|OMP|MKL|KMP|OPENBLAS|NPY|NUMPY|GRPC|LD|LC|MALLOC|ONEDNN|PROTOCOL|MPL)_?"
    r"|PYTHON|LANG|TZ$|HOME$|TMPDIR$"
)
# These differ from one kernel or shell to the next, or are set by importing libraries, and say
# nothing about the environment.
INCIDENTAL = re.compile(
    r"(JPY_.*|_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|PYTEST_CURRENT_TEST|TF2_BEHAVIOR|TPU_ML_PLATFORM.*"
    r"|ENABLE_RUNTIME_UPTIME_TELEMETRY|KMP_DUPLICATE_LIB_OK|KMP_INIT_AT_FORK"
    r"|TORCHINDUCTOR_CACHE_DIR)$"
)
