"""The decision log's format, and its join with labels that come later."""
