"""Readers of the problem lists that engineers already have, and of our own suite files."""
