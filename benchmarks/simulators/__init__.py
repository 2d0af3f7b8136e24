"""One module a simulator. Each has `prepare(workload, task)`, which returns the call to time."""
