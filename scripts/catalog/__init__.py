"""Each module here with a `describe()` function writes the catalog section of its name."""
