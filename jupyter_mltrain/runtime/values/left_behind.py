"""Explains an error that may come of something which an earlier cell did only in the notebook."""

from __future__ import annotations

import traceback

_MOST_NAMED = 3
# What code raises when it finds that something has not been registered or set.
_MISSING_THING = (AttributeError, ImportError, LookupError, NameError)


def hint(error: BaseException, lines: list[dict[str, str]]) -> str | None:
    """Return a hint that names the notebook's lines that the error may be about, if any are.

    Each of `lines` has the `package` that it set up, its `place` and its `code`.
    """
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    packages = {module.partition(".")[0] for module in modules}
    suspects = [line for line in lines if line["package"] in packages]
    if not suspects and isinstance(error, _MISSING_THING):
        suspects = lines
    if not suspects:
        return None
    named = "; ".join(f"`{line['code']}` at {line['place']}" for line in suspects[-_MOST_NAMED:])
    return (
        f"The notebook ran this, and the job did not: {named}. If the code relies on that, "
        "repeat it at the top of the cell."
    )
