"""From an output and its limits to a verdict."""
