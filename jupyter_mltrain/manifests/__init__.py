"""Reads, repairs, checks and changes the specs that users bring. It never calls a cluster."""
