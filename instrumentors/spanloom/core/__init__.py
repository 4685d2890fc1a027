"""Settings, patching, the life cycle of spans, streams, totals, cost and metrics."""
