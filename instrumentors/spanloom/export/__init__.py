"""Exporters and processors: a local file, translation of other spans, and tail sampling."""
