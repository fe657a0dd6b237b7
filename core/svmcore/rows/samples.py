"""How each labelled row came to be labelled, as a number."""

LEARNING = -1
"""Chosen because a model was unsure of it. It trains, and says nothing of how often a model is right."""
ORDINARY = 0
FIRST_AUDIT = 1
"""Drawn evenly from the traffic. The audit rows of a later review have a higher number."""
