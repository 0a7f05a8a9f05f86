"""The CUDA backend, which works through NVIDIA's driver."""
