"""One module or package for each library. Each only turns its objects into records."""
