"""Gives integrations the sanitised form of SQL, since the raw text must never enter a record."""

from spanloom.privacy.sql import Statement, sanitise

__all__ = ["Statement", "sanitise"]
