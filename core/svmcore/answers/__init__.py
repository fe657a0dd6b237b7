"""What a model answers. Clients import this, so it loads neither Numba nor SciPy."""
