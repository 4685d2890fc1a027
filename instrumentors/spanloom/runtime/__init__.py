"""An operation's life: its span, inherited facts, totals, cost and metrics."""
