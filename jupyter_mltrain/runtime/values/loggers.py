"""Carries the levels, and the stream and file handlers, that the notebook gave its loggers."""

from __future__ import annotations

import contextlib
import logging
import sys
from typing import Any


def capture() -> dict[str, Any]:
    named = logging.root.manager.loggerDict.items()
    loggers = {"": logging.root} | {n: x for n, x in named if isinstance(x, logging.Logger)}
    return {
        name: (logger.level, logger.propagate, [d for d in map(_describe, logger.handlers) if d])
        for name, logger in loggers.items()
        if logger.level or logger.handlers
    }


def _describe(handler: Any) -> tuple[Any, ...] | None:
    if isinstance(handler, logging.FileHandler):
        target = handler.baseFilename
    elif type(handler) is logging.StreamHandler:
        target = "stdout" if handler.stream is sys.stdout else "stderr"
    else:
        return None
    formatter = handler.formatter
    is_plain = (
        type(formatter) is logging.Formatter and type(formatter._style) is logging.PercentStyle
    )
    return target, handler.level, (formatter._fmt, formatter.datefmt) if is_plain else ()


def restore(state: dict[str, Any], *, with_files: bool) -> None:
    for name, (level, propagate, handlers) in state.items():
        logger = logging.getLogger(name)
        logger.setLevel(level)
        if logger.handlers or not handlers:  # a library that has set itself up
            continue
        logger.propagate = propagate
        for target, least, layout in handlers:
            with contextlib.suppress(OSError):
                is_file = with_files and target not in ("stdout", "stderr")
                handler = (
                    logging.FileHandler(target)
                    if is_file
                    else logging.StreamHandler(sys.stdout if target == "stdout" else sys.stderr)
                )
                handler.setLevel(least)
                handler.setFormatter(logging.Formatter(*layout))
                logger.addHandler(handler)
