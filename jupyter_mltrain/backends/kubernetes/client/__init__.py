"""Reaches one namespace of a cluster, and asks what the account may do there."""
