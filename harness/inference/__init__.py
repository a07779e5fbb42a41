"""Datasets, sessions, kernels, quantization and metrics. Only child processes import this."""
