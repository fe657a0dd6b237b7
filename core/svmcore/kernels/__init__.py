"""Kernel specs and their compiled tiles."""
