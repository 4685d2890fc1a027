"""Measurements of Spanloom. `python -m benchmarks --help` lists the options."""
