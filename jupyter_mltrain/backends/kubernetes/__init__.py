"""Runs jobs on Kubernetes. docs/architecture.md shows how the parts fit."""
