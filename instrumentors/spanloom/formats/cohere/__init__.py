"""Cohere's formats."""
