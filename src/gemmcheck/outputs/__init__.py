"""A kernel's output, its file, and what is known of where it came from."""
