"""Runs our searches on a cluster. Trials share their search's supporting objects and watches."""
