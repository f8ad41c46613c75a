"""Where an output is wrong, and why."""
