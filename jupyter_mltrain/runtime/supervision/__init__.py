"""Starts and watches the processes of a replica, and coordinates the replicas."""
