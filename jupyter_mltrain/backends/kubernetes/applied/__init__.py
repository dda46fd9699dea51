"""Specs on a cluster: as they are where their operator runs, and else as plain Jobs."""
