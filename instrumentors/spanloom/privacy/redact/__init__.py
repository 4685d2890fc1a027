"""Finds and replaces secrets and personal data in text."""
