"""From a record to attributes, within a span's limits."""
