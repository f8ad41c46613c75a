"""Ways to obtain an output."""
