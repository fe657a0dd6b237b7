"""Tables, frames, and the one reader of a cell, a number, a date and a label."""
