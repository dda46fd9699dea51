"""Pipelines: which step is next, what it is fed, and whether an earlier result will do."""
