"""Gates, circuits and observables: immutable data, checked when built."""
