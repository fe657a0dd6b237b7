"""Scoring in process, on one thread."""
