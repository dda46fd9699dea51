"""The Python API, on which the magics and the command line are built."""
