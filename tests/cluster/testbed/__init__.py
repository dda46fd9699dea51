"""A real Kubernetes of several nodes for the tests, on Linux as root, with no Docker or registry.

It lives in network namespaces with no route out. See docs/testing.md.
"""
