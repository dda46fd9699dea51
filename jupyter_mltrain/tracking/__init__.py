"""Tells other systems of a run, from its own events: MLflow, TensorBoard and alerts."""
