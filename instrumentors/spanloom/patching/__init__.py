"""Import hooks, wrappers, and following a call to its end. Nothing here knows of spans."""
