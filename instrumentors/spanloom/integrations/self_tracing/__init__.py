"""Frameworks that trace themselves. The runtime adopts their spans; these hooks add what the spans lack."""
