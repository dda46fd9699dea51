"""Carries the levels, and the stream and file handlers, that the notebook gave its loggers."""

from __future__ import annotations

import contextlib
import logging
import sys
from typing import Any


def capture() -> dict[str, Any]:
    """Describe each logger that has a level or a handler, by name."""
    loggers: dict[str, logging.Logger] = {"": logging.root}
    for name, logger in logging.root.manager.loggerDict.items():
        if isinstance(logger, logging.Logger):  # and not a placeholder
            loggers[name] = logger
    state = {}
    for name, logger in loggers.items():
        if logger.level or logger.handlers:
            descriptions = [_describe_handler(handler) for handler in logger.handlers]
            handlers = [description for description in descriptions if description]
            state[name] = (logger.level, logger.propagate, handlers)
    return state


def _describe_handler(handler: Any) -> tuple[Any, ...] | None:
    """Return a handler's target, level and formats, or None if it cannot be made again."""
    if isinstance(handler, logging.FileHandler):
        target = handler.baseFilename
    elif type(handler) is logging.StreamHandler:
        target = "stdout" if handler.stream is sys.stdout else "stderr"
    else:
        return None
    formatter = handler.formatter
    formats: tuple[Any, ...] = ()
    if type(formatter) is logging.Formatter and type(formatter._style) is logging.PercentStyle:
        formats = (formatter._fmt, formatter.datefmt)
    return target, handler.level, formats


def restore(state: dict[str, Any], *, with_files: bool) -> None:
    """Give each logger its level, and its handlers if it has none yet."""
    for name, (level, propagate, handlers) in state.items():
        logger = logging.getLogger(name)
        logger.setLevel(level)
        if logger.handlers or not handlers:  # a library that has set itself up
            continue
        logger.propagate = propagate
        for target, handler_level, formats in handlers:
            with contextlib.suppress(OSError):
                handler = _make_handler(target, with_files)
                handler.setLevel(handler_level)
                handler.setFormatter(logging.Formatter(*formats))
                logger.addHandler(handler)


def _make_handler(target: str, with_files: bool) -> logging.Handler:
    if target == "stdout":
        return logging.StreamHandler(sys.stdout)
    if target == "stderr" or not with_files:
        return logging.StreamHandler(sys.stderr)
    return logging.FileHandler(target)
