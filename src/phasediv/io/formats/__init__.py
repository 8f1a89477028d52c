"""One module a file format. Each has `open_file(path, pick)`, a context manager that yields a `Cube`."""
