"""Reads providers' JSON into records. Nothing here knows of spans or of client libraries."""
