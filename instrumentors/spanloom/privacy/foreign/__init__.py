"""Applies the privacy policy to the spans and log records that other libraries write."""
