"""Writes our searches as Katib Experiments, and follows anyone's."""
