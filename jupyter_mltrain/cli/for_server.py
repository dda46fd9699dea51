"""`mltrain` for the server, which starts it in a notebook's folder and with its kernel's Python."""

from __future__ import annotations

import json
import sys

import click

from ..errors import as_error
from .commands import mltrain


def main() -> None:
    """Run the command on standard input, where other users cannot read its words."""
    try:
        mltrain.main(json.load(sys.stdin), standalone_mode=False)
    except click.ClickException as misuse:
        sys.exit(json.dumps(["bad-option", misuse.format_message(), "Correct the options."]))
    except Exception as raised:
        error = as_error(raised)
        sys.exit(json.dumps([error.code, error.message, error.hint]))


if __name__ == "__main__":
    main()
