"""The immutable model: scores, decisions and probabilities."""
