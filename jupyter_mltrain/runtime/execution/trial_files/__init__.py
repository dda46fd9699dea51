"""Keeps the trials of a local search, which share one folder, from reading each other's files."""
