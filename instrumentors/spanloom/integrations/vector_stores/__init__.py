"""Vector stores. Beneath a framework's retriever, a search fills in that span and has none of its own."""
