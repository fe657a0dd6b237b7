"""Serving over loopback, under load from h2load."""
