"""Runs the user's code in one process, and stores what it leaves."""
