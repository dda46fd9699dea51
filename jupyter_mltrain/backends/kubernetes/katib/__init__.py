"""Katib's Experiments: writing ours, and reading anyone's."""
