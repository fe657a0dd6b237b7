"""Preprocessing that is fitted once and applied everywhere."""
