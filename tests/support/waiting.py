"""Waiting for conditions, and making a job wait for its test."""

import time

PATIENCE = 600


def until(condition):
    """Wait for a true value, and return it."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, "The condition never held."
        time.sleep(min(0.02 + waited / 10, 0.25))  # looking takes a core from what we wait for
    return value


def gate(name="go"):
    """A line of code that waits until the test makes a file."""
    return f"while not __import__('os').path.exists({name!r}): __import__('time').sleep(0.02)\n"
