"""From attributes back to a record, and from one convention to the other."""
