"""What is fitted to the rows before the machines are."""
