"""Runs users' specs on a cluster: as they are where their operator runs, or else as plain Jobs."""
