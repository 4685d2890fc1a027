"""The one gate that all content passes."""
