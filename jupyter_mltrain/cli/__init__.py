"""`mltrain`, in a shell and as a line magic."""

from __future__ import annotations

import gc
import sys

# Collecting at Python's usual rate takes a fifth of the time of importing and of a long list.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    """Run the command line, and turn its errors into messages and exit statuses."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    import click

    from ..config.words import repaired
    from ..errors import as_error
    from .commands import mltrain

    try:
        status = mltrain.main(repaired(sys.argv[1:]), prog_name="mltrain", standalone_mode=False)
    except click.ClickException as misuse:
        misuse.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except Exception as raised:
        error = as_error(raised)
        click.echo("\n".join(error.lines()), err=True)
        sys.exit(error.exit_status)
    sys.exit(status if isinstance(status, int) else 0)
