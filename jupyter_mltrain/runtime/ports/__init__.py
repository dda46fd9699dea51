"""Keeps strangers out of the ports that TensorFlow and PyTorch open, which have no login."""
