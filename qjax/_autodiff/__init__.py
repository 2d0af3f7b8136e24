"""The JAX primitive that gives hand-written sweeps every transformation."""
