"""Runs one job on a cluster, from its preflight checks to collecting its results."""
