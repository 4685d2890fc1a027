"""Each convention's keys and instruments."""
