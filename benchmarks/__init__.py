"""Measurements, each run as `python -m benchmarks.NAME`. `docs/results.md` has their figures."""
