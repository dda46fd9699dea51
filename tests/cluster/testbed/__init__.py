"""A real one-node Kubernetes for the tests, on Linux as root, with no Docker and no registry.

It lives in a network namespace with no route out. See docs/testing.md.
"""
