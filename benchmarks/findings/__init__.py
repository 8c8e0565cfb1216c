"""Whole models measured on real ticks and over long runs. `python -m benchmarks.findings --help`."""
