"""Ports, workers and their supervisor."""
