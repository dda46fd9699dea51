"""Runs a search: it chooses the points, has a job run for each, and decides when to end."""
