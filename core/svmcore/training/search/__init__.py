"""The parts of tuning: what may be tried, how one trial runs, and how it is scored."""
