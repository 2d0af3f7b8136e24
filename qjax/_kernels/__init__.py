"""Pallas kernels for NVIDIA cards. Beside each is a version in XLA, of the same signature."""
