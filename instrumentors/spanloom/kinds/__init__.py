"""The rules for each kind of operation, shared by every integration and the API."""
