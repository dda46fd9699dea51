"""Moves Python values between processes: the notebook's to the replicas, and the chief's back."""
