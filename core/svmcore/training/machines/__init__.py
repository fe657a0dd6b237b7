"""Fitting a task's machines, and scoring the rows that they did not see."""
