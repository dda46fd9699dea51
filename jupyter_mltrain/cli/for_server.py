"""`mltrain` for the server, which starts it in a notebook's folder and with its kernel's Python."""

from __future__ import annotations

import json
import sys

import click

from ..errors import Error
from .commands import mltrain


def main() -> None:
    """Run the command on standard input, where other users cannot read its words."""
    try:
        mltrain.main(json.load(sys.stdin), standalone_mode=False)
    except click.ClickException as error:
        sys.exit(json.dumps(["bad-option", error.format_message(), "Correct the options."]))
    except Error as error:
        sys.exit(json.dumps([error.code, error.message, error.hint]))


if __name__ == "__main__":
    main()
