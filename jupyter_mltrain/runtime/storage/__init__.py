"""Keeps a run's files in a cluster: in a folder, in S3 or on the file server."""
