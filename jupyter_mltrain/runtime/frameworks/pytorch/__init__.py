"""Readies PyTorch in the processes of a job."""
