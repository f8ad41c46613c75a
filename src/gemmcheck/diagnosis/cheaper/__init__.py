"""Correct kernels whose cheaper arithmetic was not declared."""
