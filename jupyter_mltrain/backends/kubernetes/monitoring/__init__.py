"""Turns a workload's objects and logs into replica states, findings and an outcome."""
