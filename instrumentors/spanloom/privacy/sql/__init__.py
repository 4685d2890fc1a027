"""Removes the values from SQL."""
