"""Gives a name and a home to a user id that the image does not know, as strict clusters assign."""

from __future__ import annotations

import os
import pwd

from ..storage import layout


def complete_environment() -> None:
    """Set what libraries need to find a folder for their caches."""
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        os.environ.setdefault("USER", "mltrain")  # or `getpass.getuser` raises, as under PyTorch
        if not os.access(os.environ.get("HOME", ""), os.W_OK):
            home = layout.LOCAL / "home"
            home.mkdir(exist_ok=True)
            os.environ["HOME"] = str(home)
