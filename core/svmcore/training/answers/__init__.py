"""What is fitted after the machines: probabilities, bounds, intervals and references."""
