"""One module for each way to use a repo. `use(source, **load)` returns what came out, by name."""
