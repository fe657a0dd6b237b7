"""Compilation, SIMD, threads and Dask."""
