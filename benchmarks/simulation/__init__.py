"""Simulated runs whose true scores are known, for `benchmarks/intervals.py`."""
