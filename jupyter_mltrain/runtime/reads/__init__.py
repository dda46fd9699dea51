"""Finds out what a job's code reads: for the reuse of steps, and for the record of every run."""
