"""The behaviour behind every transport."""
