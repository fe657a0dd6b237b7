"""Faults and load against a real server on loopback."""
