"""Gets a run's files to the cluster, and reaches them there."""
