"""Runs the command line, as `python -m jupyter_mltrain`."""

from .cli import main

main()
