"""Turns the specs of a file into runs."""
