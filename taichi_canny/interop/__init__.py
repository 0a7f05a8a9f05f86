"""Other libraries' arrays, each opened as strided memory, and results made in the same kind."""
