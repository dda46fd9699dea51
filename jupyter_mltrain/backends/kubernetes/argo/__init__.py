"""Argo's Workflows: writing and following ours, and reading anyone's."""
