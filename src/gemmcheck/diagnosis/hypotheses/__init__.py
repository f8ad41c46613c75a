"""The faults that a diagnosis can name, one family to a module."""
