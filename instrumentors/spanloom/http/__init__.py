"""A model request over HTTP: its retries, its response and the framings of streams."""
