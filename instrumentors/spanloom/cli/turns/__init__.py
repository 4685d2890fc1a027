"""One table with a row for each turn in the trace files. `show`, `stats` and `export` all read it."""
