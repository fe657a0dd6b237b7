"""Measurements beside peers. A result is a ratio from one run on one machine."""
