"""Decides what of a record may leave the process."""
