"""Writes our pipelines as Argo Workflows, and follows anyone's."""
