"""Generated input for the parsers, in process and under caps on time and memory."""
