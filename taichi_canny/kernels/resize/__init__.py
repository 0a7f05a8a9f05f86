"""The kernels of `resize`."""
