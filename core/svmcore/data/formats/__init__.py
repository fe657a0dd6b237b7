"""A reader for each file format. It finds cells, and decides nothing about them."""
