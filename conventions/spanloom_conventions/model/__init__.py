"""Records, and the plain values that they hold."""
