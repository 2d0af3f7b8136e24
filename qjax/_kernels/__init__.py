"""Pallas kernels for NVIDIA cards. Each has an XLA twin in the runtime, of the same signature."""
