"""Turns a plan into pods, workloads and the objects around them, and creates those."""
