"""Timings. `python -m benchmarks.compare` runs qjax beside other simulators."""
