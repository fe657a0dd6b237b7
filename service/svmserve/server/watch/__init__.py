"""What happens to an answer after it is given: drift, shadows and the log."""
