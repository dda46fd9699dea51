"""The local back end, which runs replicas as processes on this machine."""
