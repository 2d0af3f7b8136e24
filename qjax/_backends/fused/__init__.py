"""The state-vector back end that fuses gates into a few passes over the state."""
