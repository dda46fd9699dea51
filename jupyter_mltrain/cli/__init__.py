"""`mltrain`, in a shell and as a line magic."""

from __future__ import annotations

import sys


def main() -> None:
    """Run the command line, and turn its errors into messages and exit statuses."""
    import click

    from ..errors import Error
    from .commands import mltrain

    try:
        status = mltrain.main(prog_name="mltrain", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except Error as error:
        click.echo("\n".join(error.lines()), err=True)
        sys.exit(error.exit_status)
    sys.exit(status if isinstance(status, int) else 0)
