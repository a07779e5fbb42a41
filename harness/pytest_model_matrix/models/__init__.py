"""Models: their files, sessions, kernels and quantizing. Only the keys may be imported outside a child."""
