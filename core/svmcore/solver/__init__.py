"""The dual solver and the formulations posed to it."""
