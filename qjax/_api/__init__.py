"""The public functions that run circuits: each checks its arguments and calls a back end."""
