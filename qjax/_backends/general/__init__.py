"""The back end that takes a circuit as data, so that a new structure compiles nothing."""
