"""Typed records of GenAI operations, and their attributes in each convention."""
