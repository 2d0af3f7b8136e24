"""Runs plans forward and backward, as JAX primitives."""
