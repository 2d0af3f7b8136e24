"""From a list of operations to the steps that run it, by search and a cost model."""
