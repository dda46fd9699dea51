"""Pipelines: which step is next, what its inputs are, and whether an earlier result will do."""
